package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// maxPartitions is the most that Kafka's controller adds in one request.
const maxPartitions = 10_000

func topicsCommand() *cobra.Command {
	return group(&cobra.Command{Use: "topics", Short: "Show which partitions take keys, and add partitions in order"},
		topicsListCommand(), topicsGrowCommand())
}

func topicsListCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use:   "list",
		Short: "List the topics that relays have sent to, and how many partitions take their keys",
		Args:  noArguments,
	}, func(ctx context.Context, op operation) error {
		layouts, err := op.Outbox.KeyLayouts(ctx)
		if err != nil {
			return err
		}
		row := func(l outbox.KeyLayout) []string { return []string{display.Line(l.Topic), strconv.Itoa(l.Partitions)} }
		return list(op, 0, "No relay has sent to a topic.", []string{"TOPIC", "KEY PARTITIONS"}, row, func(yield func(outbox.KeyLayout, error) bool) {
			for _, layout := range layouts {
				if !yield(layout, nil) {
					return
				}
			}
		})
	}).Command
}

type growOptions struct {
	kafka      kafkaFlags
	partitions int
	groups     []string
	force      bool
	maxHold    duration
}

// growth is the JSON of topics grow.
type growth struct {
	Topic  string   `json:"topic"`
	From   int      `json:"from"`
	To     int      `json:"to"`
	Groups []string `json:"groups"`
}

func topicsGrowCommand() *cobra.Command {
	o := growOptions{maxHold: duration(time.Minute)}
	cmd := operate(&cobra.Command{
		Use:   "grow TOPIC",
		Short: "Add partitions to a topic, and move its keys without breaking their order",
		Long: "Add the partitions, wait for the topic's consumer groups to catch up, have the relays park its new\n" +
			"events until the groups have the rest, and then move the keys. Relays and consumers keep running.\n" +
			"It is safe to interrupt and to run again. Stop any other producer of the same keys first.",
		Example: "  millrace topics grow orders --partitions 12",
		Args:    arguments(1, 1),
	}, o.run)
	flags := cmd.Flags()
	flags.IntVar(&o.partitions, "partitions", 0, "how `many` the topic is to have (default: as many as it has)")
	flags.StringSliceVar(&o.groups, "group", nil, "wait for this `group` only; may be repeated (default: all that read the topic)")
	flags.Var(&o.maxHold, "max-hold", "how long new events may be parked before the move is given up")
	flags.BoolVar(&o.force, "force", false, "move the keys at once; a new event may overtake an older one")
	o.kafka.register(flags)
	return cmd.Command
}

func (o *growOptions) run(ctx context.Context, op operation) error {
	if op.cmd.Flags().Changed("partitions") && (o.partitions < 1 || o.partitions > maxPartitions) {
		return usagef("--partitions must be from 1 to %d", maxPartitions)
	}
	settings, err := o.kafka.config()
	if err != nil {
		return err
	}
	settings.Logger = slog.New(slog.DiscardHandler) // what fails is returned
	broker, err := kafka.NewPublisher(settings)
	if err != nil {
		return usageError{err}
	}
	defer broker.Close()

	topic, err := broker.DescribeTopic(ctx, setting.Unquote(op.args[0]))
	if err != nil {
		return err
	}
	plan, err := o.plan(ctx, op, broker, topic)
	if err != nil {
		return err
	}
	if plan.From != plan.To {
		if err := op.Outbox.MoveKeys(ctx, o.move(op, broker, topic, plan)); err != nil {
			return fmt.Errorf("%w; the keys are where they were", err)
		}
	}
	switch {
	case op.json:
		op.value(plan)
	case plan.From == plan.To:
		op.line("The keys of %s already use all of its partitions. Nothing was changed.", plan.Topic)
	default:
		op.line("The keys of %s now use %d partitions, and used %d.", plan.Topic, plan.To, plan.From)
	}
	return nil
}

// plan refuses a move that could not be made in order.
func (o *growOptions) plan(ctx context.Context, op operation, broker *kafka.Publisher, topic outbox.TopicInfo) (growth, error) {
	plan := growth{Topic: topic.Name, From: topic.Partitions, To: max(o.partitions, topic.Partitions), Groups: []string{}}
	switch {
	case topic.Missing:
		return plan, fmt.Errorf("topic %q does not exist", topic.Name)
	case topic.Err != nil && (!o.force || topic.Partitions == 0):
		return plan, fmt.Errorf("the topic could not be checked; see that this user has DescribeConfigs on it: %w", topic.Err)
	case o.partitions > 0 && o.partitions < topic.Partitions:
		return plan, usagef("topic %s has %d partitions, and Kafka cannot remove any", topic.Name, topic.Partitions)
	}
	layouts, err := op.Outbox.KeyLayouts(ctx)
	if err != nil {
		return plan, err
	}
	for _, layout := range layouts {
		if layout.Topic == topic.Name {
			plan.From = min(layout.Partitions, topic.Partitions)
		}
	}
	if o.force || plan.From == plan.To {
		return plan, nil
	}
	if topic.Compacted {
		return plan, errors.New("the topic is compacted, so a key that moved would keep an old value in its old partition for good; make a new topic, or add --force")
	}
	reading, err := broker.TopicGroups(ctx, topic.Name)
	if err != nil {
		return plan, err
	}
	for _, name := range o.groups {
		name = setting.Unquote(name)
		if !slices.Contains(reading, name) {
			return plan, usagef("group %q does not read the topic; these do: %s", name, display.Line(strings.Join(reading, ", ")))
		}
		plan.Groups = append(plan.Groups, name)
	}
	if len(o.groups) == 0 {
		plan.Groups = reading
	}
	if len(plan.Groups) == 0 {
		return plan, errors.New("no consumer group reads the topic, or this user may not describe them; add --force if nothing needs its order")
	}
	return plan, nil
}

func (o *growOptions) move(op operation, broker *kafka.Publisher, topic outbox.TopicInfo, plan growth) outbox.KeyMove {
	move := outbox.KeyMove{Topic: plan.Topic, From: plan.From, To: plan.To, MaxHold: time.Duration(o.maxHold)}
	awaitGroups := func(ctx context.Context) error {
		meter := newProgress(op.cmd.ErrOrStderr())
		defer meter.end()
		return broker.AwaitGroups(ctx, plan.Topic, plan.Groups, func(group string, records int64) {
			meter.show("Waiting for group %s: %s to go", display.Line(group), display.Count(int(records), "record"))
		})
	}
	move.Prepare = func(ctx context.Context) error {
		if plan.To > topic.Partitions {
			if err := broker.GrowTopic(ctx, plan.Topic, plan.To); err != nil {
				return err
			}
		}
		if o.force {
			return nil
		}
		op.cmd.PrintErrln("Waiting for these groups: " + display.Line(strings.Join(plan.Groups, ", ")))
		// The backlog is worked off first, so that new events are parked only briefly.
		return awaitGroups(ctx)
	}
	if !o.force {
		move.Drain = awaitGroups
	}
	return move
}
