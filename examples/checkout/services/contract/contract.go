// Package contract is all that the shop's services know of each other: the
// commands they take and the events they announce.
package contract

import "github.com/millrace-go/millrace/saga"

// The topics.
const (
	InventoryCommands = "inventory.commands"
	PaymentCommands   = "payments.commands"
	OrderReplies      = "orders.replies"
	// OrderEvents carries one [OrderEnded] for each order, with its id as the key.
	OrderEvents = "orders.events"
)

// The commands. The id of the saga that sends one is the order's.
var (
	Reserve = saga.Command[Items, saga.None]{Name: "reserve.v1", Topic: InventoryCommands}
	Release = saga.Command[Items, saga.None]{Name: "release.v1", Topic: InventoryCommands}
	Charge  = saga.Command[Payment, Receipt]{Name: "charge.v1", Topic: PaymentCommands}
	Refund  = saga.Command[Payment, saga.None]{Name: "refund.v1", Topic: PaymentCommands}
)

// Line is an amount of one product.
type Line struct {
	Product  string `json:"product"`
	Quantity int    `json:"quantity"`
}

// Items are reserved together or not at all.
type Items struct {
	Lines []Line `json:"lines"`
}

// Payment is what an order costs.
type Payment struct {
	// Card is the gateway's token for a card, and never its number.
	Card  string `json:"card"`
	Cents int64  `json:"cents"`
}

// Receipt names a charge that was made.
type Receipt struct {
	ChargeID string `json:"charge_id"`
}

// Status is where an order stands.
type Status string

// An order starts as pending, and the other two are final.
const (
	Pending   Status = "pending"
	Confirmed Status = "confirmed"
	Canceled  Status = "canceled"
)

// OrderEnded announces an order's final status.
type OrderEnded struct {
	OrderID  string `json:"order_id"`
	Customer string `json:"customer"`
	Lines    []Line `json:"lines"`
	Status   Status `json:"status"`
	// Reason says why the order was canceled.
	Reason string `json:"reason,omitempty"`
}
