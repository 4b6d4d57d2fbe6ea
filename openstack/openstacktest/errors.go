package openstacktest

import (
	"fmt"
	"html"
	"net/http"
	"strings"
)

// serviceError words an error as the service does.
func serviceError(service Service, status int, message string) *reply {
	switch {
	case status == http.StatusUnauthorized:
		return unauthorized()
	case service == Nova, service == Cinder:
		return novaError(status, "%s", message)
	case service == Neutron:
		return neutronError(status, "HTTP"+strings.ReplaceAll(http.StatusText(status), " ", ""), "%s", message)
	case service == Octavia:
		return octaviaError(status, "%s", message)
	case service == Glance:
		return glanceError(status, "%s", message)
	}
	return keystoneError(status, "%s", message)
}

func keystoneError(status int, format string, args ...any) *reply {
	return respond(status, object{"error": object{
		"code": status, "title": http.StatusText(status), "message": fmt.Sprintf(format, args...),
	}})
}

func unauthorized() *reply {
	return keystoneError(http.StatusUnauthorized, "The request you have made requires authentication.")
}

func novaError(status int, format string, args ...any) *reply {
	kind := "computeFault"
	switch status {
	case http.StatusBadRequest:
		kind = "badRequest"
	case http.StatusForbidden:
		kind = "forbidden"
	case http.StatusNotFound:
		kind = "itemNotFound"
	case http.StatusConflict:
		kind = "conflictingRequest"
	case http.StatusRequestEntityTooLarge, http.StatusTooManyRequests:
		kind = "overLimit"
	case http.StatusServiceUnavailable:
		kind = "serviceUnavailable"
	}
	return respond(status, object{kind: object{"code": status, "message": fmt.Sprintf(format, args...)}})
}

// novaInvalid is a refusal by Nova's JSON schemas.
func novaInvalid(field, format string, args ...any) *reply {
	return novaError(http.StatusBadRequest, "Invalid input for field/attribute %s. %s", field, fmt.Sprintf(format, args...))
}

// novaCrash is what Nova says when its database refuses what its schemas let through.
func novaCrash(class string) *reply {
	return novaError(http.StatusInternalServerError, "Unexpected API Error. Please report this at "+
		"http://bugs.launchpad.net/nova/ and attach the Nova API log if possible.\n<class '%s'>", class)
}

func neutronError(status int, kind, format string, args ...any) *reply {
	return respond(status, object{"NeutronError": object{"type": kind, "message": fmt.Sprintf(format, args...), "detail": ""}})
}

func neutronInvalid(format string, args ...any) *reply {
	return neutronError(http.StatusBadRequest, "HTTPBadRequest", format, args...)
}

func octaviaError(status int, format string, args ...any) *reply {
	code := "Client"
	if status >= http.StatusInternalServerError {
		code = "Server"
	}
	return respond(status, object{"faultcode": code, "faultstring": fmt.Sprintf(format, args...), "debuginfo": nil})
}

// glanceError is the form that Glance uses when the client accepts JSON.
func glanceError(status int, format string, args ...any) *reply {
	return respond(status, object{
		"code": fmt.Sprintf("%d %s", status, http.StatusText(status)), "title": http.StatusText(status),
		"message": html.EscapeString(fmt.Sprintf(format, args...)) + "<br /><br />\n\n\n",
	})
}
