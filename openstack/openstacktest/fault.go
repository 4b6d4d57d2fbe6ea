package openstacktest

import (
	"encoding/json"
	"maps"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Fault spoils chosen requests. Unless After or Late is set, a request whose reply is spoiled has no effect.
type Fault struct {
	// Service, Method, Path and Match choose the requests; one that is unset matches all. Path is compared with
	// [Request.Path], and * in it stands for one segment. Match must not inject or remove faults, or send requests.
	Service Service
	Method  string
	Path    string
	Match   func(Request) bool
	// Skip lets this many of the chosen requests through first.
	Skip int
	// Times, unless zero, is how many are then spoiled.
	Times int

	// After lets the request take effect before its reply is spoiled.
	After bool
	// Late lets the request take effect this long after its reply was spoiled.
	Late time.Duration

	// Status replaces the reply. Without a Body, it comes with an error in the service's own format.
	Status int
	Body   string
	Header http.Header
	// Drop closes the connection without a reply.
	Drop bool
	// Hang withholds the reply until the request's context ends.
	Hang bool

	// Do runs before the request is served or, with After, before it is answered. It may call the cloud's methods.
	// A fault with none of Status, Drop and Hang only runs Do.
	Do func(Request)
}

// Inject adds a fault, and returns a function that removes it. Of several that choose a request, the oldest applies.
func (c *Cloud) Inject(fault Fault) (remove func()) {
	if fault.Times == 0 {
		fault.Times = math.MaxInt
	}
	s := &c.faults
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = append(s.list, &fault)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.list = slices.DeleteFunc(s.list, func(f *Fault) bool { return f == &fault })
	}
}

// A faultSet has a lock of its own, so that Match can look at the cloud.
type faultSet struct {
	mu   sync.Mutex
	list []*Fault
}

// pick returns the fault that applies to the call, or the zero Fault.
func (s *faultSet) pick(q *call) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.list {
		switch {
		case f.Times <= 0 || !f.chooses(q):
		case f.Skip > 0:
			f.Skip--
		default:
			f.Times--
			return *f
		}
	}
	return Fault{}
}

func (f *Fault) chooses(q *call) bool {
	if f.Service != "" && f.Service != q.Service {
		return false
	}
	if f.Method != "" && f.Method != q.Method {
		return false
	}
	if _, matched := matchPath(f.Path, q.segments); f.Path != "" && !matched {
		return false
	}
	return f.Match == nil || f.Match(q.Request)
}

func (f *Fault) reply(service Service) *reply {
	var answer *reply
	switch {
	case f.Body == "":
		answer = serviceError(service, f.Status, http.StatusText(f.Status)).encode()
	case json.Valid([]byte(f.Body)):
		answer = plainText(f.Status, "application/json", f.Body)
	default:
		answer = plainText(f.Status, "text/html", f.Body)
	}
	maps.Copy(answer.header, f.Header.Clone())
	return answer
}

// exchange serves and logs one request, under whatever fault chooses it. An error stands for a broken connection.
func (c *Cloud) exchange(r *http.Request, origin string) (*reply, error) {
	q, err := newCall(r, origin)
	if err != nil {
		return nil, err
	}
	ctx := r.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	fault := c.faults.pick(q)
	if fault.Do != nil && !fault.After {
		fault.Do(q.Request)
	}
	answer := c.serveWithFault(fault, q)
	if fault.Do != nil && fault.After {
		fault.Do(q.Request)
	}
	if fault.Hang {
		<-ctx.Done()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if answer == nil {
		return nil, &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	}
	return answer, nil
}

// serveWithFault serves and logs a call as the fault directs. It returns nil if the client is to get no reply.
func (c *Cloud) serveWithFault(fault Fault, q *call) *reply {
	c.lock()
	defer c.unlock()
	silent := fault.Drop || fault.Hang
	var answer *reply
	switch {
	case !silent && fault.Status == 0:
		answer = c.serve(q)
	case fault.Late > 0:
		c.after(fault.Late, func() { c.serve(q) })
	case fault.After:
		c.serve(q)
	}
	if !silent && fault.Status != 0 {
		answer = fault.reply(q.Service)
	}
	entry := q.Request
	if answer != nil {
		entry.Status = answer.status
	}
	c.log = append(c.log, entry)
	return answer
}
