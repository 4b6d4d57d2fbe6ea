package awstest

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
)

// The services, by the names that signatures give them.
const (
	serviceEC2 = "ec2"
	serviceELB = "elasticloadbalancing"
	serviceS3  = "s3"
	serviceSSM = "ssm"
	serviceSTS = "sts"
)

// Error is a refusal in AWS's terms.
type Error struct {
	Status        int
	Code, Message string
}

// refuse returns an error with the status 400, which AWS also uses for absence.
func refuse(code, format string, args ...any) *Error {
	return &Error{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

// action handles one call. Its result is encoded as XML, and is nil if there is nothing to say.
type action func(params) (any, *Error)

var credentialScope = regexp.MustCompile(`Credential=([^/]*)/\d+/([^/]*)/([^/]*)/`)

// RoundTrip implements [http.RoundTripper].
func (c *Cloud) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	c.ServeHTTP(recorder, req)
	resp := recorder.Result()
	resp.Request = req
	return resp, nil
}

// ServeHTTP implements [http.Handler]. One address serves every service, and S3 in the path style.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var body bytes.Buffer
	if req.Body != nil {
		if _, err := io.Copy(&body, req.Body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
	}
	defer c.lock()()
	scope := credentialScope.FindStringSubmatch(req.Header.Get("Authorization"))
	if scope == nil {
		c.writeError(w, serviceEC2, &Error{http.StatusUnauthorized, "MissingAuthenticationToken", "Request is missing Authentication Token"})
		return
	}
	service := scope[3]
	var err *Error
	switch {
	case scope[1] != AccessKeyID || scope[2] != Region:
		err = badCredentials(service)
	case service == serviceS3:
		err = c.serveS3(w, req, body.Bytes())
	case service == serviceSSM:
		err = c.serveSSM(w, req, body.Bytes())
	default:
		err = c.serveQuery(w, service, body.String())
	}
	if err != nil {
		c.writeError(w, service, err)
	}
}

func badCredentials(service string) *Error {
	switch service {
	case serviceEC2:
		return &Error{http.StatusUnauthorized, "AuthFailure", "AWS was not able to validate the provided access credentials"}
	case serviceS3:
		return &Error{http.StatusForbidden, "InvalidAccessKeyId", "The AWS Access Key Id you provided does not exist in our records."}
	}
	return &Error{http.StatusForbidden, "InvalidClientTokenId", "The security token included in the request is invalid."}
}

// admit logs a request, and returns the fault that it is to meet, if any.
func (c *Cloud) admit(name string) *Error {
	c.requests = append(c.requests, name)
	for i := range c.faults {
		if f := &c.faults[i]; f.action == name && f.times > 0 {
			f.times--
			return &f.err
		}
	}
	return nil
}

func (c *Cloud) serveQuery(w http.ResponseWriter, service, body string) *Error {
	values, err := url.ParseQuery(body)
	if err != nil {
		return refuse("MalformedQueryString", "%v", err)
	}
	name := values.Get("Action")
	if err := c.admit(name); err != nil {
		return err
	}
	handle := c.actions(service)[name]
	if handle == nil {
		return refuse("InvalidAction", "The action %s is not valid for this web service.", name)
	}
	result, refusal := handle(params{values: values})
	if refusal != nil {
		return refusal
	}
	if result == nil {
		result = struct{}{}
	}

	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	if service == serviceEC2 {
		_, _ = io.WriteString(w, xml.Header)
		writeXML(w, name+"Response", result)
		return nil
	}
	_, _ = fmt.Fprintf(w, "<%sResponse>", name)
	writeXML(w, name+"Result", result)
	_, _ = fmt.Fprintf(w, "<ResponseMetadata><RequestId>%s</RequestId></ResponseMetadata></%sResponse>", c.requestID(), name)
	return nil
}

func (c *Cloud) requestID() string {
	return fmt.Sprintf("00000000-0000-4000-8000-%012d", len(c.requests))
}

func writeXML(w io.Writer, root string, value any) {
	if err := xml.NewEncoder(w).EncodeElement(value, xml.StartElement{Name: xml.Name{Local: root}}); err != nil {
		_, _ = io.WriteString(w, err.Error())
	}
}

func (c *Cloud) writeError(w http.ResponseWriter, service string, e *Error) {
	var message strings.Builder
	_ = xml.EscapeText(&message, []byte(e.Message))
	fault := fmt.Sprintf("<Code>%s</Code><Message>%s</Message>", e.Code, &message)
	w.WriteHeader(e.Status)
	switch service {
	case serviceEC2:
		_, _ = fmt.Fprintf(w, "<Response><Errors><Error>%s</Error></Errors><RequestID>%s</RequestID></Response>", fault, c.requestID())
	case serviceS3:
		_, _ = fmt.Fprintf(w, "<Error>%s<RequestId>%s</RequestId></Error>", fault, c.requestID())
	case serviceSSM:
		_, _ = fmt.Fprintf(w, `{"__type":%q,"message":%q}`, e.Code, e.Message)
	default:
		_, _ = fmt.Fprintf(w, "<ErrorResponse><Error><Type>Sender</Type>%s</Error><RequestId>%s</RequestId></ErrorResponse>", fault, c.requestID())
	}
}

func (c *Cloud) actions(service string) map[string]action {
	switch service {
	case serviceEC2:
		return map[string]action{
			"DescribeAvailabilityZones": c.describeZones, "DescribeInstanceTypes": c.describeTypes,
			"DescribeInstanceTypeOfferings": c.describeOfferings, "DescribeImages": c.describeImages, "DescribeVpcs": c.describeVPCs,
			"DescribeSubnets": c.describeSubnets, "DescribeKeyPairs": c.describeKeyPairs, "DescribeAddresses": c.describeAddresses,
			"DescribePlacementGroups": c.describePlacementGroups, "DescribeCapacityReservations": c.describeReservations,

			"RunInstances": c.runInstances, "DescribeInstances": c.describeInstances, "DescribeInstanceAttribute": c.describeUserData,
			"StartInstances": c.startInstances, "StopInstances": c.stopInstances, "TerminateInstances": c.terminateInstances,
			"DescribeVolumes": c.describeVolumes, "CreateTags": c.createTags, "DeleteTags": c.deleteTags,

			"DescribeNetworkInterfaces": c.describeInterfaces, "ModifyNetworkInterfaceAttribute": c.setInterfaceGroups,
			"CreateSecurityGroup": c.createGroup, "DescribeSecurityGroups": c.describeGroups, "DeleteSecurityGroup": c.deleteGroup,
			"AuthorizeSecurityGroupIngress": c.authorizeIngress, "RevokeSecurityGroupIngress": c.revokeIngress,
			"RevokeSecurityGroupEgress": c.revokeEgress,
		}
	case serviceELB:
		return map[string]action{
			"CreateLoadBalancer": c.createBalancer, "DescribeLoadBalancers": c.describeBalancers, "DeleteLoadBalancer": c.deleteBalancer,
			"SetSubnets": c.setSubnets, "SetSecurityGroups": c.setBalancerGroups,
			"DescribeTags": c.describeELBTags, "AddTags": c.addELBTags, "RemoveTags": c.removeELBTags,
			"CreateListener": c.createListener, "DescribeListeners": c.describeListeners,
			"ModifyListener": c.modifyListener, "DeleteListener": c.deleteListener,

			"CreateTargetGroup": c.createPool, "DescribeTargetGroups": c.describePools,
			"ModifyTargetGroup": c.modifyPool, "DeleteTargetGroup": c.deletePool,
			"DescribeTargetGroupAttributes": c.describeAttributes, "ModifyTargetGroupAttributes": c.modifyAttributes,
			"RegisterTargets": c.registerTargets, "DeregisterTargets": c.deregisterTargets, "DescribeTargetHealth": c.describeHealth,
		}
	case serviceSTS:
		return map[string]action{"GetCallerIdentity": func(params) (any, *Error) { return struct{ Account string }{Account}, nil }}
	}
	return nil
}
