package saga

import "context"

func (o *Orchestrator) Prune(ctx context.Context) error { return o.prune(ctx) }
func (p *Participant) Prune(ctx context.Context) error  { return p.prune(ctx) }
