// Package awserr sorts the AWS SDK's errors, and words them for an operator.
package awserr

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"nodeagent/internal/problem"
)

// Code returns AWS's error code, or "" if AWS did not answer.
func Code(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

// Denied reports whether IAM refused the call.
func Denied(err error) bool {
	return slices.Contains([]string{"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"}, Code(err))
}

// Expired reports whether fresh credentials might get the call through.
func Expired(err error) bool {
	return slices.Contains([]string{"RequestExpired", "ExpiredToken", "ExpiredTokenException", "AuthFailure", "InvalidClientTokenId"}, Code(err))
}

// Throttled reports whether the account is over its rate limit.
func Throttled(err error) bool {
	_, throttled := retry.DefaultThrottleErrorCodes[Code(err)]
	return throttled
}

// Transient reports whether the same call may succeed later. That includes every call that got no
// answer: at boot, the network and the role's credentials may both be late.
func Transient(err error) bool {
	if _, called := errors.AsType[*smithy.OperationError](err); !called {
		return false
	}
	var response interface{ HTTPStatusCode() int }
	return Code(err) == "" || Throttled(err) || Expired(err) ||
		errors.As(err, &response) && response.HTTPStatusCode() >= 500
}

// Skewed reports whether AWS rejected a request for the time in its signature.
func Skewed(err error) bool {
	answer, answered := errors.AsType[smithy.APIError](err)
	if answered && slices.Contains([]string{"SignatureDoesNotMatch", "InvalidSignatureException"}, answer.ErrorCode()) {
		return strings.HasPrefix(answer.ErrorMessage(), "Signature ") // expired, or not yet current
	}
	return Code(err) == "RequestTimeTooSkewed"
}

// Outcome is Explain for a call that may be a dry run, whose success EC2 reports as an error.
func Outcome(err error) error {
	if Code(err) == "DryRunOperation" {
		return nil
	}
	return Explain(err)
}

type explainedError struct {
	text  string
	cause error
}

func (e *explainedError) Error() string { return e.text }
func (e *explainedError) Unwrap() error { return e.cause }

// Explain rewords an SDK error around the action as an IAM policy spells it. It passes nil through.
func Explain(err error) error {
	call, ok := errors.AsType[*smithy.OperationError](err)
	if _, done := errors.AsType[*explainedError](err); !ok || done {
		return err
	}
	action := strings.ToLower(strings.ReplaceAll(call.Service(), " ", "")) + ":" + call.Operation()
	explained := func(format string, args ...any) *problem.Error {
		return &problem.Error{Cause: &explainedError{fmt.Sprintf(format, args...), err}}
	}
	const proxyRemedy = "let the proxy pass AWS's endpoints, or list them in NO_PROXY"
	if inner, ok := errors.AsType[*smithy.OperationError](call.Err); ok && inner.Service() == "ec2imds" {
		return explained("%s: the metadata service gave no credentials", action).WithRemedy("check that the instance has an IAM role")
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		if proxy := proxyFor(request.URL); proxy != "" {
			return explained("%s: through the proxy %s: %v", action, proxy, request).WithRemedy(proxyRemedy)
		}
		return explained("%s: %v", action, request)
	}
	// Without TLS, a proxy's refusal arrives as an answer, which is not in AWS's format.
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && slices.Contains([]string{"", "UnknownError", "Forbidden", "ProxyAuthenticationRequired"}, Code(err)) {
		if request := response.Response.Request; request != nil && request.URL.Scheme == "http" && proxyFor(request.URL.String()) != "" {
			return explained("%s: through the proxy %s: %s", action, proxyFor(request.URL.String()), response.Response.Status).WithRemedy(proxyRemedy)
		}
	}
	answer, answered := errors.AsType[smithy.APIError](err)
	switch {
	case !answered:
		return explained("%s: %v", action, call.Err)
	case Denied(err):
		// The message tells a role from an organisation's policy, an endpoint's or a key's. The rest is a kilobyte of ciphertext.
		message, _, _ := strings.Cut(answer.ErrorMessage(), " Encoded authorization failure message")
		return explained("IAM denies %s (%s: %s)", action, answer.ErrorCode(), message).
			WithRemedy("allow it in the role, or in the policy that AWS names (`nodeagent iam-policy` prints a node's policy)")
	case Skewed(err):
		return explained("%s: %s: %s", action, answer.ErrorCode(), answer.ErrorMessage()).WithRemedy("set this machine's clock, and check its time service")
	}
	return explained("%s: %s: %s", action, answer.ErrorCode(), answer.ErrorMessage())
}

// proxyFor names the proxy that the environment gives for an address, without its password, or returns "".
func proxyFor(address string) string {
	target, err := url.Parse(address)
	if err != nil {
		return ""
	}
	if proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: target}); proxy != nil {
		return proxy.Host
	}
	return ""
}
