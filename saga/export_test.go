package saga

import (
	"context"
	"time"
)

func (o *Orchestrator) Prune(ctx context.Context) error { return o.prune(ctx) }
func (p *Participant) Prune(ctx context.Context) error  { return p.prune(ctx) }

func (p *Participant) SetLeaseTerm(term time.Duration) { p.leases.term = term }
