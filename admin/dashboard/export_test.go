package dashboard

// Samples is the number of points in the charts.
func (d *Dashboard) Samples() int {
	d.history.mu.Lock()
	defer d.history.mu.Unlock()
	return len(d.history.samples)
}
