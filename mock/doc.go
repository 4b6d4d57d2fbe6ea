// Package mock is a small cloud in memory, for the tests of programs that use Muster.
//
// It is no list of canned answers. Machines and load balancers pass through
// their states over time, deletion is asynchronous, and quota, capacity and
// references are enforced. It starts no goroutine and reads the clock only when
// it is asked something, so it works in real time and under [testing/synctest].
//
// Like Nova, it lets several instances have one name. Like Octavia, it locks a
// load balancer during a change, and leaves its address behind when it is deleted.
package mock
