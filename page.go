package millrace

import (
	"context"
	"iter"

	"github.com/millrace-go/millrace/internal/listing"
)

// Page is a part of a list of parked events, dead letters or sagas. The zero value is the first 100.
// Packages outbox, inbox and saga each name it for their own type of cursor, as inbox.Page.
type Page[Cursor any] struct {
	// After is the Cursor of the last item of the page before.
	After Cursor
	// Limit is at most 1,000.
	Limit int
}

// All goes through every item that a store's list method has for a filter, and reads them a page at a time.
// An error is the last thing that it yields.
//
//	for letter, err := range millrace.All(ctx, dead.List, inbox.Filter{Consumer: "payments"}) {
func All[Item interface{ Cursor() Cursor }, Filter, Cursor any](
	ctx context.Context, list func(context.Context, Filter, Page[Cursor]) ([]Item, error), filter Filter,
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		// The first page is short, since many callers stop early.
		page := Page[Cursor]{Limit: listing.DefaultLimit}
		for {
			items, err := list(ctx, filter, page)
			if err != nil {
				var none Item
				yield(none, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if len(items) < page.Limit {
				return
			}
			page = Page[Cursor]{After: items[len(items)-1].Cursor(), Limit: listing.MaxLimit}
		}
	}
}
