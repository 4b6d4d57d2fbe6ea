// Package providertest checks that a [provider.Provider] keeps the promises of
// [provider.Client]. A provider's author fills in one [Harness], and calls
//
//   - [Run], which has cases for every promise;
//   - [RunFaults], which breaks each request of six scenarios in turn;
//   - [RunModel], which checks random programs against a model;
//   - [RunCost] and [Benchmark], which count requests, bytes and delay;
//   - [RunStore], which checks a store of node groups' records, and needs no harness.
//
// The first four run an emulator in virtual time, and Run also takes a real
// service. A case is skipped, with the reason, when it needs something that the
// provider's [provider.Capabilities] or the [Cloud] do not offer.
package providertest
