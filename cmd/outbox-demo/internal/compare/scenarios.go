package compare

// scenario is how one order goes, whatever the method.
type scenario struct {
	Name string
	// RollsBack makes the local transaction fail.
	RollsBack                     bool
	DiesBeforeCommit, DiesAfterIt bool
	BrokerDown                    bool
	// Undecided means that the producer and its checker answer UNKNOWN for ever.
	Undecided bool
	// CommitsLate sends a commit after a check-back has decided, whatever it decided.
	CommitsLate bool
}

var scenarios = []scenario{
	{Name: "commit"},
	{Name: "rollback", RollsBack: true},
	{Name: "dies before the local commit", DiesBeforeCommit: true},
	{Name: "dies after the local commit", DiesAfterIt: true},
	{Name: "the broker is down", BrokerDown: true},
	{Name: "UNKNOWN until the checks run out", Undecided: true},
	{Name: "a commit after a rollback", RollsBack: true, CommitsLate: true},
	{Name: "a double commit", CommitsLate: true},
}

func (s scenario) needsCheckBack() bool {
	return s.DiesBeforeCommit || s.DiesAfterIt || s.Undecided || s.CommitsLate
}

type method string

const (
	dualWrite    method = "dual write"
	plainOutbox  method = "outbox"
	halfMessages method = "half messages"
	native       method = "RocketMQ"
)

func (m method) checksBack() bool { return m == halfMessages || m == native }

// cell is one scenario by one method. Its id is the order's, the transaction's, and the payload.
type cell struct {
	Scenario scenario
	Method   method
}

func (c cell) id() string { return c.Scenario.Name + "/" + string(c.Method) }
