package display

// AbortEffect says what an abort does, both before it is asked for and after.
const AbortEffect = "A running orchestrator undoes its steps. But if its pivot or last step is under way and has no undo, " +
	"that step may succeed, and the saga may still complete."
