-- name: CountPayment :exec
INSERT INTO orders (id, payments) VALUES ($1, 1)
ON CONFLICT (id) DO UPDATE SET payments = orders.payments + 1;
