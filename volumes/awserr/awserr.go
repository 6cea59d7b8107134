// Package awserr sorts the AWS SDK's errors, and words them for an operator.
package awserr

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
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
	return slices.Contains([]string{"RequestExpired", "ExpiredToken", "AuthFailure", "InvalidClientTokenId"}, Code(err))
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

type explainedError struct {
	text  string
	cause error
}

func (e *explainedError) Error() string { return e.text }
func (e *explainedError) Unwrap() error { return e.cause }

// Explain rewords an SDK error around the action as an IAM policy spells it. It passes nil through.
func Explain(err error) error {
	call, ok := errors.AsType[*smithy.OperationError](err)
	if !ok {
		return err
	}
	action := strings.ToLower(strings.ReplaceAll(call.Service(), " ", "")) + ":" + call.Operation()
	if Denied(err) {
		return &explainedError{fmt.Sprintf("IAM denies %s; allow it in the role (`nodeagent iam-policy` prints a node's policy)", action), err}
	}
	reason := call.Err.Error()
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		reason = answer.ErrorCode() + ": " + answer.ErrorMessage()
	} else if inner, ok := errors.AsType[*smithy.OperationError](call.Err); ok && inner.Service() == "ec2imds" {
		reason = "the metadata service gave no credentials; check that the instance has an IAM role"
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		reason = request.Error()
	}
	return &explainedError{action + ": " + reason, err}
}
