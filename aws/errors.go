package aws

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/smithy-go"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// classify goes by AWS's code, since the status says little: a stockout is 500, and absence is 400.
func classify(resp *http.Response, body []byte) *provider.Error {
	e := &provider.Error{RetryAfter: retry.AfterHeader(resp.Header)}
	reply := parseError(body)
	if reply.code == "" {
		e.Code = codeOfStatus(resp.StatusCode)
		e.Message = "a reply that is not AWS's: " + resp.Status
		return e
	}
	// The rest of this message differs each time, and is of no use without a request to decode it.
	message, _, _ := strings.Cut(reply.message, " Encoded authorization failure message")
	e.Code = codeOf(reply.code, resp.StatusCode)
	e.Message = strings.TrimSuffix(reply.code+": "+message, ": ")
	e.RequestID = cmp.Or(reply.requestID, resp.Header.Get("X-Amzn-Requestid"))
	e.Err = &smithy.GenericAPIError{Code: reply.code, Message: reply.message}
	if reply.code == "NoSuchBucket" || reply.code == "PermanentRedirect" {
		e.Field = "Bucket"
	}
	return e
}

type errorReply struct{ code, message, requestID string }

// parseError reads the error of any of the services. It has no code if the body is none of theirs.
func parseError(body []byte) errorReply {
	type fault struct{ Code, Message string }
	var (
		inXML struct {
			fault                 // S3
			EC2            fault  `xml:"Errors>Error"`
			Query          fault  `xml:"Error"`
			RequestID      string `xml:"RequestID"`
			QueryRequestID string `xml:"RequestId"`
		}
		inJSON struct {
			Type    string `json:"__type"`
			Message string `json:"message"`
		}
	)
	if xml.Unmarshal(body, &inXML) == nil {
		f := cmp.Or(inXML.EC2, inXML.Query, inXML.fault)
		return errorReply{f.Code, strings.TrimSpace(f.Message), cmp.Or(inXML.RequestID, inXML.QueryRequestID)}
	}
	if json.Unmarshal(body, &inJSON) == nil {
		return errorReply{code: inJSON.Type[strings.LastIndex(inJSON.Type, "#")+1:], message: inJSON.Message}
	}
	return errorReply{}
}

func codeOfStatus(status int) provider.Code {
	switch status {
	case http.StatusTooManyRequests:
		return provider.ErrThrottled
	case http.StatusUnauthorized:
		return provider.ErrUnauthenticated
	case http.StatusForbidden:
		return provider.ErrPermissionDenied
	}
	return provider.ErrUnavailable
}

func codeOf(code string, status int) provider.Code {
	switch code {
	case "UnfulfillableCapacity", "ReservationCapacityExceeded", "SpotMaxPriceTooLow":
		return provider.ErrOutOfCapacity
	case "MaxSpotInstanceCountExceeded":
		return provider.ErrQuotaExceeded
	case "RequestLimitExceeded", "Throttling", "ThrottlingException", "EC2ThrottledException", "RequestThrottled", "SlowDown", "TooManyRequestsException":
		return provider.ErrThrottled
	case "PriorRequestNotComplete", "IncorrectInstanceState", "IncorrectState":
		return provider.ErrBusy
	case "InvalidInstanceID.NotFound", "InvalidGroup.NotFound", "InvalidNetworkInterfaceID.NotFound", "NoSuchKey",
		"LoadBalancerNotFound", "TargetGroupNotFound", "ListenerNotFound":
		return provider.ErrNotFound
	case "InvalidGroup.Duplicate", "InvalidPermission.Duplicate", "InvalidPermission.NotFound", "InvalidTarget", "InvalidSecurityGroup",
		"PreconditionFailed", "ConditionalRequestConflict":
		return provider.ErrConflict
	case "DependencyViolation", "ResourceInUse", "InvalidIPAddress.InUse", "OperationNotPermitted":
		return provider.ErrInUse
	case "AuthFailure", "InvalidClientTokenId", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch", "InvalidSignatureException",
		"UnrecognizedClientException", "ExpiredToken", "ExpiredTokenException", "RequestExpired", "RequestTimeTooSkewed":
		return provider.ErrUnauthenticated
	case "UnauthorizedOperation", "AccessDenied", "AccessDeniedException", "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
		"PendingVerification", "OptInRequired", "Blocked":
		return provider.ErrPermissionDenied
	case "ValidationError", "ValidationException", "MissingParameter", "NoSuchBucket", "PermanentRedirect", "ParameterNotFound", "SubnetNotFound":
		return provider.ErrInvalid
	case "UnsupportedOperation":
		return provider.ErrUnsupported
	case "RequestTimeout":
		return provider.ErrUnavailable
	}
	return codeOfFamily(code, status)
}

func codeOfFamily(code string, status int) provider.Code {
	begins := func(prefix string) bool { return strings.HasPrefix(code, prefix) }
	switch {
	case begins("Insufficient"):
		return provider.ErrOutOfCapacity
	case begins("TooMany"), strings.HasSuffix(code, "LimitExceeded"):
		return provider.ErrQuotaExceeded
	case begins("Idempotent"), begins("Duplicate"):
		return provider.ErrConflict
	case begins("Invalid"):
		return provider.ErrInvalid
	case status >= http.StatusInternalServerError:
		return provider.ErrUnavailable
	}
	return provider.ErrFailed
}

// awsCode returns AWS's own code for an error, or "".
func awsCode(err error) string {
	if e, ok := errors.AsType[smithy.APIError](err); ok {
		return e.ErrorCode()
	}
	return ""
}

func hasCode(err error, codes ...string) bool { return slices.Contains(codes, awsCode(err)) }

// recode returns an error with another code.
func recode(err error, code provider.Code) *provider.Error {
	e := provider.AsError(err)
	e.Code = code
	return e
}

// unlessGone drops the error of deleting what has already gone.
func unlessGone(err error) error {
	if errors.Is(err, provider.ErrNotFound) {
		return nil
	}
	return err
}
