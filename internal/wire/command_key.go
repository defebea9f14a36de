package wire

// CommandKeyPrefixes returns what the keys of a saga's commands start with. Such a key
// is the saga's id, a slash and a token, which starts with the kind of command.
func CommandKeyPrefixes(sagaID string) []string {
	return []string{sagaID + "/do/", sagaID + "/undo/", sagaID + "/cancel/"}
}
