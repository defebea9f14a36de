package demo

import (
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/admin/dashboard"
	"github.com/millrace-go/millrace/service"
)

// addDashboard mounts the dashboard beside the shop's API. It has no Auth, so it
// answers only to this machine, whatever the shop listens on, and only with the token.
func addDashboard(svc *service.Service, token string) error {
	a, err := admin.New(svc.Pool(), admin.Config{Schema: svc.Schema()})
	if err != nil {
		return err
	}
	pages, err := dashboard.New(a, dashboard.Config{Token: token})
	if err != nil {
		return err
	}
	svc.Route("/millrace", pages)
	svc.Route("/millrace/", pages)
	svc.Go(pages.Run)
	return nil
}
