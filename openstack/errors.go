package openstack

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// classify gives a code to an error from gophercloud.
func classify(err error) *provider.Error {
	// This one does not unwrap, and the status in it is Keystone's, not the resource's.
	if relogin, ok := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); ok {
		e := classifyLogin(relogin.ErrReauth)
		if e.Code == provider.ErrFailed {
			// Requests share a login, which ends with the context of the one that began it.
			e = provider.Errorf(provider.ErrUnavailable, "logging in was interrupted")
		}
		return e
	}
	reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if !ok {
		return provider.AsError(err)
	}
	e := classifyReply(reply.Actual, reply.ResponseHeader, reply.Body)
	if echoesUserData.Match(reply.Body) {
		reply.Body = nil
	}
	e.Err = reply
	return e
}

func classifyLogin(err error) *provider.Error {
	e := classify(err)
	if _, again := e.Retryable(); !again && errors.As(err, new(gophercloud.ErrUnexpectedResponseCode)) {
		e.Code = provider.ErrUnauthenticated
	}
	e.Message = "logging in: " + e.Message
	return e
}

// A rule gives a code to the replies whose type or message holds a phrase. The status alone
// will not do: 409 can mean busy, duplicate or over quota, and 403 over quota or not allowed.
type rule struct {
	phrase string
	code   provider.Code
}

var replyRules = [...]rule{
	{"OverQuota", provider.ErrQuotaExceeded},
	{"Quota exceeded", provider.ErrQuotaExceeded},
	{"Quota has been met", provider.ErrQuotaExceeded},
	{"Maximum number of", provider.ErrQuotaExceeded},
	{"is over a limit", provider.ErrQuotaExceeded},
	{"The limit has been exceeded", provider.ErrQuotaExceeded},
	{"ExceedsAvailableQuota", provider.ErrQuotaExceeded},
	{"VolumeLimitExceeded", provider.ErrQuotaExceeded},

	{"IpAddressGenerationFailure", provider.ErrOutOfCapacity},
	{"ExternalIpAddressExhausted", provider.ErrOutOfCapacity},
	{"No more IP addresses", provider.ErrOutOfCapacity},

	// A 404, though the port and the address exist: no router joins their networks.
	{"ExternalGatewayForFloatingIPNotFound", provider.ErrInvalid},
	{"to be more specific", provider.ErrInvalid},

	{"is immutable and cannot be updated", provider.ErrBusy},
	{"Invalid state ", provider.ErrBusy},
	{"Project busy", provider.ErrBusy},
	// Octavia's 400 for a valid monitor when its database deadlocks.
	{"is not a valid option for type", provider.ErrBusy},
	{"while it is in task_state", provider.ErrBusy},
	{"is not ready", provider.ErrBusy},

	// The first comes as a 500 from Octavia, which no repeat cures.
	{"already allocated in subnet", provider.ErrInUse},
	{"VIP IP address is already in use", provider.ErrInUse},
	{" is locked", provider.ErrInUse},
}

// classifyReply classifies a reply that is not a success.
func classifyReply(status int, header http.Header, body []byte) *provider.Error {
	kind, message, native := parseFault(body)
	e := &provider.Error{
		Code:       provider.ErrFailed,
		Message:    tidyMessage(message),
		RequestID:  cmp.Or(header.Get("X-Openstack-Request-Id"), header.Get("X-Compute-Request-Id")),
		RetryAfter: retry.AfterHeader(header),
	}
	if e.Message == "" {
		e.Message = strings.TrimSpace(fmt.Sprintf("%d %s", status, http.StatusText(status)))
	}
	switch {
	case status == http.StatusTooManyRequests, status == 498, status == http.StatusRequestEntityTooLarge && e.RetryAfter > 0:
		e.Code = provider.ErrThrottled
		return e
	case status == http.StatusUnauthorized:
		e.Code = provider.ErrUnauthenticated
		return e
	case echoesUserData.MatchString(message):
		e.Code = provider.ErrInvalid
		e.Field = string(provider.FieldUserData)
		e.Message = "Nova refused it"
		return e
	case strings.HasPrefix(message, "Only volume-backed servers are allowed"):
		e.Code = provider.ErrInvalid
		e.Field = string(provider.FieldDiskGB)
		return e
	}
	// A schema's refusal quotes the user's text, which may hold any phrase.
	if !strings.HasPrefix(message, "Invalid input") {
		for _, r := range replyRules {
			if kind == r.phrase || strings.Contains(message, r.phrase) {
				e.Code = r.code
				return e
			}
		}
	}
	e.Code = codeOfStatus(status, native)
	return e
}

// codeOfStatus is the code of a reply that no rule matches. native is true if its body is in a service's own format.
func codeOfStatus(status int, native bool) provider.Code {
	switch {
	case status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge:
		return provider.ErrInvalid
	case status == http.StatusForbidden:
		return provider.ErrPermissionDenied
	case status == http.StatusNotFound && native:
		return provider.ErrNotFound
	case status == http.StatusConflict, status == http.StatusPreconditionFailed:
		return provider.ErrConflict
	case status == http.StatusNotAcceptable, status == http.StatusNotImplemented:
		return provider.ErrUnsupported
	case status == http.StatusNotFound, status == http.StatusRequestTimeout, status >= http.StatusInternalServerError:
		// A 404 that is not in a service's format is a proxy's.
		return provider.ErrUnavailable
	}
	return provider.ErrFailed
}

// parseFault reads an error in the format of any of the services, and reports whether it is in one.
func parseFault(body []byte) (kind, message string, native bool) {
	var members map[string]json.RawMessage
	if json.Unmarshal(body, &members) != nil {
		return "", "", false
	}
	if json.Unmarshal(members["faultstring"], &message) == nil { // Octavia
		return "", message, true
	}
	if members["title"] != nil && json.Unmarshal(members["message"], &message) == nil { // Glance
		return "", html.UnescapeString(strings.ReplaceAll(message, "<br />", " ")), true
	}
	if len(members) == 1 {
		for name, member := range members { // Nova, Neutron, Keystone
			var fault struct{ Type, Message string }
			if json.Unmarshal(member, &fault) == nil {
				// Gateways use "error" too, and Keystone holds none of our resources.
				return fault.Type, fault.Message, name != "error" && fault.Message != ""
			}
		}
	}
	return "", "", false
}

var (
	// Nova quotes the value that fails a schema.
	echoesUserData = regexp.MustCompile(`field/attribute user_data`)
	requestIDs     = regexp.MustCompile(`\(?(Request-ID: |Neutron server returns request_ids: )?(\[u?')?req-[0-9a-f-]{36}('\])?\)?`)
)

// tidyMessage makes one short line, which is the same from one attempt to the next.
func tidyMessage(message string) string {
	const most = 400
	message = strings.Join(strings.Fields(requestIDs.ReplaceAllString(message, "")), " ")
	if len(message) > most {
		message = strings.ToValidUTF8(message[:most], "") + "..."
	}
	return strings.TrimSuffix(message, ".")
}

// noRoom matches the faults of a server that no host had room for. "Exceeded maximum number of retries" alone is
// not one: Nova says that after any failure that it rescheduled, and at best adds the last host's reason.
var noRoom = regexp.MustCompile(`^No valid host|Insufficient compute resources|(?i:affinity instance group policy was violated)`)

// classifyFault gives a code to the reason why a server is in ERROR.
func classifyFault(message string) *provider.Error {
	e := provider.Errorf(provider.ErrFailed, "%s", cmp.Or(tidyMessage(message), "the server is in ERROR, and Nova gives no reason"))
	if noRoom.MatchString(message) {
		e.Code = provider.ErrOutOfCapacity
		return e
	}
	for _, r := range replyRules {
		if (r.code == provider.ErrQuotaExceeded || r.code == provider.ErrOutOfCapacity) && strings.Contains(message, r.phrase) {
			e.Code = r.code
		}
	}
	return e
}
