package rowlist

// keyState is what the list says of one key, as far as it has been replayed. In a target with no key, equal rows share a key.
type keyState struct {
	keyed bool
	// The target may hold up to most copies of row, from committed puts, and must hold at least least.
	row         uint64
	least, most int64
	// doubtful counts, by hash, the rows of the puts since then that may not have committed. The target may hold those too.
	doubtful map[uint64]int64
}

func newKeyState(keyed bool) *keyState { return &keyState{keyed: keyed, doubtful: map[uint64]int64{}} }

func (s *keyState) apply(kind byte, certain bool, hash uint64) {
	if certain && s.keyed { // it replaces or deletes whatever had the key
		s.reset()
	}
	switch {
	case kind == put && certain:
		// This may be the retry of a doubtful put. If both counted, an equal row of someone else's would pass for ours.
		clear(s.doubtful)
		s.row, s.least, s.most = hash, s.least+1, s.most+1
	case kind == put:
		s.doubtful[hash]++
	case certain:
		s.take(hash)
	default:
		s.least = max(s.least-1, 0)
	}
}

// take counts off one row, and reports whether the list allows for it.
func (s *keyState) take(hash uint64) bool {
	s.least = max(s.least-1, 0)
	switch {
	case s.most > 0 && s.row == hash:
		s.most--
	case s.doubtful[hash] > 0:
		s.doubtful[hash]--
	default:
		return false
	}
	return true
}

// restate gives the fewest writes whose replay leads to this state.
func (s *keyState) restate(write func(kind, outcome byte, hash uint64)) {
	for range s.most {
		write(put, committed, s.row)
	}
	for range s.most - s.least {
		write(deleted, pending, s.row)
	}
	for hash, count := range s.doubtful {
		for range count {
			write(put, pending, hash)
		}
	}
}

func (s *keyState) reset() {
	clear(s.doubtful)
	s.least, s.most = 0, 0
}
