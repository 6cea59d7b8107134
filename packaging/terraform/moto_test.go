//go:build terraform

package terraform

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/route53"
)

const (
	region = "us-east-1"
	// startPatience allows for Python at a low priority on a busy computer.
	startPatience = 10 * time.Minute
)

// inventions are what moto returns though nobody set it, and every plan would then remove: a fixed
// role and queue on each lifecycle hook, and a launch template's own tags among its data.
var inventions = regexp.MustCompile(`<RoleARN>[^<]*/my-auto-scaling-role</RoleARN>` +
	`|<NotificationTargetARN>[^<]*:my-queue</NotificationTargetARN>` +
	`|<item><resourceType>launch-template</resourceType><tagSet>.*?</tagSet></item>`)

// mock is moto, behind a proxy that drops its inventions.
type mock struct {
	url    string
	ec2    *ec2.Client
	groups *autoscaling.Client
	dns    *route53.Client

	mutex sync.Mutex
	// hooked names the groups that have had a launch hook put, and unguarded those given an instance before that.
	hooked    map[string]bool
	unguarded []string
}

var moto = mock{hooked: map[string]bool{}}

func (m *mock) during(run func()) error {
	// The network namespace is ours alone, so the port is free.
	target := &url.URL{Scheme: "http", Host: "127.0.0.1:5000"}
	server := exec.Command("moto_server", "-H", target.Hostname(), "-p", target.Port())
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		return err
	}
	defer func() { _, _ = server.Process.Kill(), server.Wait() }()
	proxy := httptest.NewServer(m.proxy(target))
	defer proxy.Close()

	config := aws.Config{
		Region: region, BaseEndpoint: &proxy.URL,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}, nil
		}),
	}
	m.url, m.ec2, m.groups = proxy.URL, ec2.NewFromConfig(config), autoscaling.NewFromConfig(config)
	m.dns = route53.NewFromConfig(config)
	for deadline := time.Now().Add(startPatience); ; time.Sleep(200 * time.Millisecond) {
		_, err := m.ec2.DescribeVpcs(context.Background(), nil)
		if err == nil {
			run()
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("moto_server does not answer: %w", err)
		}
	}
}

func (m *mock) proxy(target *url.URL) http.Handler {
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
	forward.ModifyResponse = func(response *http.Response) error {
		body, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		body = inventions.ReplaceAll(body, nil)
		response.Body = io.NopCloser(bytes.NewReader(body))
		response.Header.Set("Content-Length", strconv.Itoa(len(body)))
		return err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// One call at a time, as moto does not lock its own tables.
		m.mutex.Lock()
		defer m.mutex.Unlock()
		body, err := io.ReadAll(r.Body)
		if err != nil {
			forward.ErrorHandler(w, r, err)
			return
		}
		if r.Header.Get("Smithy-Protocol") == "rpc-v2-cbor" {
			if err := forwardCBOR(w, r, body, forward); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			}
			return
		}
		call, _ := url.ParseQuery(string(body)) // KMS speaks JSON, and is not of interest
		// moto's snapshots forget their key. Here they all have the default one, which this gives the new volume.
		if call.Get("Action") == "CreateVolume" && call.Has("SnapshotId") && !call.Has("Encrypted") {
			body = append(body, "&Encrypted=true"...)
		}
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		m.note(call)
		forward.ServeHTTP(w, r)
	})
}

// note follows the order of calls, since moto holds no instance for a hook.
func (m *mock) note(call url.Values) {
	group := call.Get("AutoScalingGroupName")
	if call.Get("LifecycleTransition")+" "+call.Get("DefaultResult") == launchHook {
		m.hooked[group] = true
	}
	if (call.Get("MinSize") == "1" || call.Get("DesiredCapacity") == "1") && !m.hooked[group] {
		m.unguarded = append(m.unguarded, group)
	}
}

func (m *mock) unguardedGroups() []string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return sorted(m.unguarded)
}
