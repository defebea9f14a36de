package dashboard

import (
	"context"
	"net/url"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/saga"
)

type overview struct {
	admin.Status
	Charts                   []chart
	DeadLetters, Stuck       int64
	DeadCapped, StuckCapped  bool
	ConsumersWithDeadLetters int
}

// Link returns the page on which a finding is mended, if there is one.
func (overview) Link(f admin.Finding) string {
	return map[string]string{
		"parked":          link("parked"),
		"dead-letters":    link("dead-letters", "consumer", f.Subject),
		"handler-gone":    link("handlers"),
		"handler-paused":  link("handlers"),
		"handler-behind":  link("handlers"),
		"handler-failing": link("handlers"),
		"held-keys":       link("stored", "consumer", f.Subject),
		"stuck-sagas":     link("sagas", "status", saga.Stuck),
		"waiting-sagas":   link("sagas", "status", saga.Waiting),
	}[f.Check]
}

func showOverview(ctx context.Context, d *Dashboard, _ url.Values) (page, error) {
	status, err := d.admin.Status(ctx)
	if err != nil {
		return page{}, err
	}
	o := overview{Status: status, Charts: d.history.charts(d.history.add(status))}
	for _, c := range status.Consumers {
		if c.DeadLetters > 0 {
			o.DeadLetters, o.DeadCapped = o.DeadLetters+c.DeadLetters, o.DeadCapped || c.DeadLettersCapped
			o.ConsumersWithDeadLetters++
		}
	}
	for _, c := range status.Sagas {
		if c.Status == saga.Stuck {
			o.Stuck, o.StuckCapped = c.Count, c.Capped
		}
	}
	return page{"overview", "Overview", true, o}, nil
}
