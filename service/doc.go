// Package service runs a whole service from one call: a pool, the migrations, a relay, a
// Watermill router, HTTP routes, health checks, metrics, signals and shutdown.
//
//	svc, err := service.New(ctx, service.Config{Name: "inventory"})
//	if err != nil {
//		return err
//	}
//	svc.Handle("reserve", "orders", reserve)
//	return svc.Run(ctx)
//
// It reads DATABASE_URL, KAFKA_BROKERS and the other variables of the millrace command.
// [NewSQL] does the same on a *sql.DB.
//
// It only puts the other packages together. [Of.Router], [Of.Consumer], [Of.Subscriber],
// [Of.Publisher] and [Of.Pool] return the parts, for whatever it has no method for.
package service
