// Package saga runs a piece of work that spans services as a list of steps, and
// undoes the earlier steps when a later one cannot be done.
//
// A [Command] is the contract between two services, and a [Definition] is the list:
//
//	var Reserve = saga.Command[ReserveStock, Reserved]{Name: "reserve.v1", Topic: "inventory"}
//
//	var Checkout = saga.Definition[Order]{Name: "checkout", Version: 1, Steps: []saga.Step[Order]{
//		{Name: "reserve", Do: saga.Send(Reserve, Order.reservation), Undo: saga.Send(Release, Order.release)},
//		{Name: "charge", Do: saga.Call(Charge, Order.charge, (*Order).paid), Undo: saga.Send(Refund, Order.refund)},
//		{Name: "confirm", Do: saga.Local(confirm), Pivot: true},
//		{Name: "notify", Do: saga.Send(Notify, Order.receipt)},
//	}}
//
// A step can also run several side by side ([Step.All]), run only if the data says so
// ([Step.If]), wait for a [Signal] ([Await]), or wait for a time ([Sleep], [SleepUntil]).
//
// The service that owns the saga runs an [Orchestrator], and each service that takes
// commands runs a [Participant]. Both are handlers on your Watermill router, write
// to the outbox of their schema, and so need its relay to be running. For database/sql
// there are [NewOrchestratorSQL] and [NewParticipantSQL].
//
// A participant's handlers are made by [Handle], [HandleCall] and [HandleUndo].
// A handler that returns an error is tried again. One that returns [Reject] has its
// writes rolled back, and the earlier steps are undone, last first. A step that times
// out may or may not have happened, so it is undone too. Every saga ends [Completed]
// or [Compensated], or is visibly [Stuck] or [Waiting].
//
// A [Store] reads, signals, aborts and resumes sagas without their definitions. A [Scenario]
// tests a definition with no database and no waiting.
package saga
