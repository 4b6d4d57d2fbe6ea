// Package provider manages node groups, instances and load balancers on any cloud.
//
// The cloud is the only durable state, and every change is the same loop: read,
// compare, write what is missing, wait. So any call can be repeated, from any
// process and at any point, and ends in the same state.
//
// # For callers
//
// Make a [Client] from a cloud's [Provider], and use its three fields:
//
//	client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster-a"})
//	group, err := client.NodeGroups.Ensure(ctx, spec)
//
// A call that changes something returns when the cloud shows the result. With
// [NoWait] it returns where it would sleep, and [RetryAfter] says when to make
// it again. After a failure or a cancellation, what was done stays done: repeat
// the call to finish, or call Delete. Every error is an [*Error], and comes with
// the last observed result where there is one.
//
// These are the names that you need. The types of their fields lead to the rest.
//
//   - To call: [NewClient], [Options], [NodeGroupClient], [InstanceClient], [LoadBalancerClient] and [CallOption].
//   - To say what you want: [NodeGroupSpec], [InstanceSpec], [LoadBalancerSpec], [Extend] and [Name].
//   - To read the answer: [NodeGroup], [Instance], [LoadBalancer], [Plan], [Error] and [RetryAfter].
//
// # For authors of providers
//
// Callers can skip [Driver], [InstanceDriver], [View], [Step], [Write], [Operation],
// [Targets], [Transport], [Send], the types whose names end in Goal, and the other
// interfaces. They are the contract that a cloud implements. Start at
// [Provider], and test with package providertest.
package provider
