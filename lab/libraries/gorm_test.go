package libraries

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/gormtx"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/millracetest"
)

type Order struct {
	ID       string
	Payments int64
}

// withGORM runs a test with and without GORM's prepared statements, which wrap its transactions.
func withGORM(t *testing.T, test func(*testing.T, *millracetest.Env, *gorm.DB)) {
	t.Parallel()
	for _, prepare := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepare), func(t *testing.T) {
			t.Parallel()
			env := millracetest.New(t, ordersTable)
			db, err := gorm.Open(postgres.New(postgres.Config{Conn: openSQL(t, env.URL)}), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
			require.NoError(t, err)
			test(t, env, db)
		})
	}
}

func placeOrder(ctx context.Context, db *gorm.DB, order Order) error {
	return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&order).Error; err != nil {
			return err
		}
		return events.Add(ctx, gormtx.Outbox(tx), paid(order.ID))
	})
}

var errRefused = errors.New("refused")

func TestGORMEventsExistOnlyIfTheirTransactionCommits(t *testing.T) {
	withGORM(t, func(t *testing.T, env *millracetest.Env, db *gorm.DB) {
		ctx := t.Context()
		require.NoError(t, placeOrder(ctx, db, Order{ID: "kept"}))
		require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, placeOrder(ctx, tx, Order{ID: "rolled back"}))
			return errRefused
		}), errRefused)
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			require.ErrorIs(t, tx.Transaction(func(inner *gorm.DB) error {
				require.NoError(t, events.Add(ctx, gormtx.Outbox(inner), paid("in a savepoint")))
				return errRefused
			}), errRefused)
			return nil
		}))
		require.ErrorContains(t, events.Add(ctx, gormtx.Outbox(db), paid("outside")), "in no transaction")
		require.ErrorContains(t, placeOrder(ctx, db.Session(&gorm.Session{DryRun: true}), Order{ID: "dry"}), "dry run")

		env.RequireEvents("paid", paid("kept"))
		require.Equal(t, 1, env.Int(`SELECT count(*) FROM orders`))
	})
}

func countPayment(ctx context.Context, tx *gorm.DB, msg *message.Message) error {
	order := Order{ID: millrace.Key(msg)}
	if err := tx.FirstOrCreate(&order).Error; err != nil {
		return err
	}
	if err := tx.Model(&order).Update("payments", gorm.Expr("payments + 1")).Error; err != nil {
		return err
	}
	return events.Add(ctx, gormtx.Outbox(tx), paid(order.ID))
}

func TestAGORMHandlerTakesEffectOnceAndLeavesTheGlobalDBAlone(t *testing.T) {
	withGORM(t, func(t *testing.T, env *millracetest.Env, db *gorm.DB) {
		checkPayments(t, env, gormtx.Handler(db, countPayment))

		sqlDB, err := db.DB()
		require.NoError(t, err)
		once, err := middleware.NewSQL(sqlDB, middleware.Config{Consumer: "billing", DisableInbox: true})
		require.NoError(t, err)
		handler := once.Handle(gormtx.Handler(db, countPayment))
		require.NoError(t, handler(millracetest.Message(paid("o-1"))))

		var order Order
		require.NoError(t, db.First(&order).Error, "the global *gorm.DB is not left in the handler's transaction")
		require.EqualValues(t, 3, order.Payments)
	})
}

func TestASessionIsApartFromTheGlobalDBWhileItIsOpen(t *testing.T) {
	withGORM(t, func(t *testing.T, env *millracetest.Env, db *gorm.DB) {
		tx, err := openSQL(t, env.URL).BeginTx(t.Context(), &sql.TxOptions{})
		require.NoError(t, err)
		defer tx.Rollback()
		session := gormtx.Session(t.Context(), db, tx)
		require.NoError(t, session.Create(&Order{ID: "inside"}).Error)
		require.Error(t, placeOrder(t.Context(), session, Order{ID: "inside"}))
		require.NoError(t, session.First(&Order{ID: "inside"}).Error, "the failure took back only its savepoint")
		require.ErrorIs(t, db.First(&Order{}).Error, gorm.ErrRecordNotFound)
	})
}
