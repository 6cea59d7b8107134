//go:build terraform

package terraform

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"
)

const metadataToken = "AQAE-metadata/token=="

var roleCredentials = aws.Credentials{
	AccessKeyID:     "ASIAEXAMPLE",
	SecretAccessKey: "6/secret+key6wJalrXUtnFEMI/K7MDENG+bPxRf",
	SessionToken:    "IQoJ//session+token/" + strings.Repeat("Ab0+/", 200) + "==",
}

// serveMetadata speaks only IMDSv2. Its role appears late, as a new instance profile's does.
func serveMetadata(t *testing.T, region, domain, ipv4 string) string {
	items := map[string]string{
		"placement/region": region, "services/domain": domain, "local-ipv4": ipv4, "iam/security-credentials/": "node",
		"iam/security-credentials/node": fmt.Sprintf("{\n  \"Code\" : \"Success\",\n  \"AccessKeyId\" : %q,\n  \"SecretAccessKey\" : %q,\n  \"Token\" : %q\n}",
			roleCredentials.AccessKeyID, roleCredentials.SecretAccessKey, roleCredentials.SessionToken),
	}
	var tokens atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := strings.TrimPrefix(r.URL.Path, "/latest/meta-data/")
		switch {
		case r.Method == http.MethodPut && path == "/latest/api/token" && r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds") != "":
			tokens.Add(1)
			_, _ = io.WriteString(w, metadataToken)
		case r.Header.Get("X-aws-ec2-metadata-token") != metadataToken:
			w.WriteHeader(http.StatusUnauthorized)
		case items[path] == "" || strings.HasPrefix(path, "iam/") && tokens.Load() == 1:
			w.WriteHeader(http.StatusNotFound)
		default:
			_, _ = io.WriteString(w, items[path])
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// serveBucket holds the agent at one s3:// URL. It takes only the signature that the Go SDK makes
// for that object, and its errors repeat the session token, as S3's do.
func serveBucket(t *testing.T, region, url string) string {
	path := "/" + httpbinding.EscapePath(strings.TrimPrefix(url, "s3://"), false)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		refuse := func(status int, message string) {
			w.WriteHeader(status)
			fmt.Fprintf(w, "<Error><Message>%s</Message><Token-0>%s</Token-0></Error>", message, r.Header.Get("X-Amz-Security-Token"))
		}
		switch signature, err := sdkSignature(r, path, region); {
		case !strings.Contains(r.Header.Get("Authorization"), "/"+region+"/"):
			w.Header().Set("X-Amz-Bucket-Region", region)
			refuse(http.StatusMovedPermanently, "Use the bucket's endpoint")
		case r.RequestURI != path:
			refuse(http.StatusForbidden, "Access Denied")
		case err != nil || r.Header.Get("Authorization") != signature || r.Header.Get("X-Amz-Security-Token") != roleCredentials.SessionToken:
			t.Errorf("got the signature\n%s, want\n%s (%v)", r.Header.Get("Authorization"), signature, err)
			refuse(http.StatusForbidden, "The signature does not match")
		default:
			_, _ = io.WriteString(w, agentBytes)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func sdkSignature(got *http.Request, path, region string) (string, error) {
	signedAt, err := time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date"))
	if err != nil {
		return "", err
	}
	if time.Since(signedAt).Abs() > 15*time.Minute {
		return "", fmt.Errorf("%s is not the time in UTC", signedAt)
	}
	request, err := http.NewRequestWithContext(got.Context(), http.MethodGet, "http://"+got.Host+path, nil)
	if err != nil {
		return "", err
	}
	payload := got.Header.Get("X-Amz-Content-Sha256")
	request.Header.Set("X-Amz-Content-Sha256", payload)
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true }) // as the S3 client sets it
	err = signer.SignHTTP(got.Context(), roleCredentials, request, payload, "s3", region, signedAt)
	return request.Header.Get("Authorization"), err
}

// newMachineWithBucket makes an instance whose role can read the agent at url.
func newMachineWithBucket(t *testing.T, bucketRegion, url string) machine {
	t.Helper()
	m := newMachine(t, "apt-get")
	m.env = []string{
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + serveMetadata(t, region, "amazonaws.com", "10.0.1.10"),
		"AWS_ENDPOINT_URL_S3=" + serveBucket(t, bucketRegion, url), "TZ=JST-9", "LANG=C.UTF-8",
	}
	return m
}

func expectNoCredentials(t *testing.T, where, text string) {
	t.Helper()
	for _, secret := range []string{metadataToken, roleCredentials.SecretAccessKey, roleCredentials.SessionToken} {
		if strings.Contains(text, secret) {
			t.Errorf("%s shows %.20s", where, secret)
		}
	}
}

func TestAgentInS3(t *testing.T) {
	example := read(t, "../userdata/userdata.sh")
	for _, c := range []struct{ name, region, url, installs string }{
		{"a plain key", region, "s3://agents/nodeagent", "install -m 0755 "},
		{"another region", "eu-west-1", "s3://agents.example.com/v1/nodeagent.deb", "apt-get install -y "},
		{"an odd key", region, `s3://agents/a b+c=d&e?f#g%41//../'"\$(false)*[1]{2}~é日/nodeagent_1.0+1.deb`, "apt-get install -y "},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMachineWithBucket(t, c.region, c.url).bootValid(t, withAgent(example, c.url, agentSHA256))
			expectText(t, "the calls", read(t, m.path("calls")), c.installs)
			expectText(t, "the process list", read(t, m.path("processes")), "--path-as-is")
			expectNoCredentials(t, "the process list", read(t, m.path("processes")))
		})
	}

	t.Run("a denial gives S3's message alone", func(t *testing.T) {
		m := newMachineWithBucket(t, region, "s3://agents/nodeagent")
		console, err := m.boot(t, withAgent(example, "s3://agents/other", agentSHA256), "")
		if calls := read(t, m.path("calls")); err == nil || strings.Contains(calls, "install") {
			t.Errorf("the userdata ended with %v, having run:\n%s", err, calls)
		}
		expectText(t, "the console", console, "check the instance profile", "403: Access Denied", "cannot fetch s3://agents/other")
		expectNoCredentials(t, "the console", console)
	})
}

// The endpoint is the partition's, and one that the instance can reach. Only S3 is asked through a proxy.
func TestS3Endpoint(t *testing.T) {
	for ipv4, want := range map[string]string{"10.0.1.10": "s3.cn-north-1.partition.invalid:443", "": "s3.dualstack.cn-north-1.partition.invalid:443"} {
		asked := make(chan string, 100)
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked <- r.Host
			w.WriteHeader(http.StatusForbidden)
		}))
		m := newMachine(t, "apt-get")
		m.env = []string{
			"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + serveMetadata(t, "cn-north-1", "partition.invalid", ipv4),
			"http_proxy=" + proxy.URL, "https_proxy=" + proxy.URL,
		}
		if _, err := m.boot(t, withAgent(read(t, "../userdata/userdata.sh"), "s3://agents/nodeagent", agentSHA256), ""); err == nil {
			t.Error("the proxy refused, but the userdata did not fail")
		}
		proxy.Close()
		close(asked)
		hosts := map[string]bool{}
		for host := range asked {
			hosts[host] = true
		}
		equal(t, "the hosts", hosts, map[string]bool{want: true})
	}
}
