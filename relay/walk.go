package relay

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"
)

// Bulk holds what the actions on many rows have in common.
type Bulk struct {
	// DryRun counts the rows and changes none.
	DryRun bool `json:"dry_run"`
	// Progress, if set, is called after each batch with the share of a stage that is done.
	Progress func(stage string, share float64) `json:"-"`
}

func (b Bulk) report(stage string, done, total int) {
	if b.Progress != nil {
		b.Progress(stage, float64(done)/float64(total))
	}
}

// inStretch limits a statement to the stretch that walk gives as its first two parameters.
const inStretch = `ctid >= $1::tid AND ctid < $2::tid`

const (
	stretchBlocks = 128
	fileSQL       = `SELECT pg_relation_filenode($1::text::regclass), pg_relation_size($1::text::regclass) / current_setting('block_size')::integer`
)

// walk visits a table a megabyte at a time. That needs no index, which every commit or turn
// would pay for, and keeps no snapshot open.
func (o *Operator) walk(ctx context.Context, table string, bulk Bulk, visit func(from, to pgtype.TID) error) error {
	type file struct{ Node, Blocks uint32 }
	name := o.db.schema.Expand("@schema@." + table)
	before, err := list[file](ctx, o.db, fileSQL, name)
	if err != nil {
		return err
	}
	for first, blocks := uint32(0), before[0].Blocks; first < blocks; first += stretchBlocks {
		if err := cmp.Or(ctx.Err(), visit(pgtype.TID{BlockNumber: first, Valid: true}, pgtype.TID{BlockNumber: first + stretchBlocks, Valid: true})); err != nil {
			return err
		}
		bulk.report("reading "+table, int(min(first+stretchBlocks, blocks)), int(blocks))
	}
	after, err := list[file](ctx, o.db, fileSQL, name)
	if err == nil && after[0].Node != before[0].Node {
		return fmt.Errorf("the table %s was rewritten meanwhile, so rows may have been missed", name)
	}
	return err
}
