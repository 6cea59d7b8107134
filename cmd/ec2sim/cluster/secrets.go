package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"time"

	"nodeagent/agent/config"
)

// randomSecret is a JSON object if files take keys of the source. The keys certificate and private_key get a self-signed pair.
func randomSecret(files []config.File, source string) string {
	object, pair := map[string]string{}, selfSigned()
	for _, f := range files {
		if f.Source == source && f.JSONKey != "" {
			if object[f.JSONKey] = pair[f.JSONKey]; object[f.JSONKey] == "" {
				object[f.JSONKey] = rand.Text()
			}
		}
	}
	if len(object) == 0 {
		return rand.Text()
	}
	return string(must(json.Marshal(object)))
}

func selfSigned() map[string]string {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "ec2sim"}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(0, 1, 0)}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return map[string]string{
		"certificate": encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))),
		"private_key": encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

// must is for calls whose arguments are known to be good.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Rotate gives a secret of the newest image's config a new random value.
func (c *Cluster) Rotate(source string) error {
	c.mu.Lock()
	configs := c.images[len(c.images)-1].configs
	c.mu.Unlock()
	for _, cfg := range configs {
		if slices.ContainsFunc(cfg.Files, func(f config.File) bool { return f.Source == source && f.Secret() }) {
			scheme, name, _ := strings.Cut(source, "://")
			c.Cloud.With(func() {
				map[string]map[string]string{"ssm": c.Cloud.Parameters, "secretsmanager": c.Cloud.Secrets}[scheme][name] = randomSecret(cfg.Files, source)
			})
			return nil
		}
	}
	return fmt.Errorf("no file has the secret %s; give its source as in the config, such as ssm:///db/password", source)
}
