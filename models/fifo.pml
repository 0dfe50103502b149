// The FIFO between a device's threads and the host: one ring of include/weft/device/{fifo,ring}.hpp and
// src/channel/fifo.cpp.
//
// Checked: the host pops each trigger once, whole and in the order of the positions; no slot is written before it is
// popped; `sync` is true only of a popped trigger; and nobody waits for good, also after a fault or an abort.
//
// Each of these must fail:
//   -DNO_WAIT_FOR_ROOM  a producer fills its slot at once
//   -DRELAXED_FILL      the store of `snd` is no release, so it may pass that of `fst`
//   -DDEAF_WAITS        a wait does not look for the host's abort
//
// Releases and acquires order the slots' words, but promise no fresh values: a load of `tail`, `tailCache` or `faulted`
// may give an older one. An older `snd` is the last lap's, which the host has read, so it is only a poll that fails.
// Polls that fail change nothing and are left out, which makes an endless wait an invalid end state.

#ifndef PRODUCERS
#define PRODUCERS 2
#endif
#ifndef SLOTS
#define SLOTS 2
#endif
#ifndef TRIGGERS
#define TRIGGERS 5  // Of all producers together. More than twice the slots, so that the lap bit comes round again.
#endif

// Both words of a trigger are its position plus 1, so that the host can tell whose they are.
#define LAP_BIT(position) ((((position) / SLOTS + 1) % 2) << 7)
#define IS_FILLED(position) ((snd[(position) % SLOTS] & 128) == LAP_BIT(position))

byte fst[SLOTS], snd[SLOTS];
byte head, tail;
// Racing stores may lower `tailCache`, and a load may miss any of them. So this is the most that a load can give.
byte tailCache;
bool faulted;  // `Watch::faulted`
bool stopped;  // `PeerStatus::kStopped`

#ifdef DEAF_WAITS
#define SEES_FAULT faulted
#else
#define SEES_FAULT (faulted || stopped)
#endif

// `waitUntil` around `RingCounters::hasPassed`.
inline await(count) {
  if
  :: atomic { tailCache >= count -> passed = true }
  :: atomic {
      count > 0 && tail >= count ->
      seen = count;
      do
      :: seen < tail -> seen++
      :: break
      od
    }
    d_step { tailCache = (seen > tailCache -> seen : tailCache); seen = 0; passed = true }
  :: atomic { SEES_FAULT -> faulted = true }
  fi
}

#define STORE(words, value) d_step { assert(position < tail + SLOTS); words[position % SLOTS] = value }

inline fill() {
  if
  :: STORE(fst, position + 1); STORE(snd, (position + 1) | LAP_BIT(position))
#ifdef RELAXED_FILL
  :: STORE(snd, (position + 1) | LAP_BIT(position)); STORE(fst, position + 1)
#endif
  fi
}

active [PRODUCERS] proctype producer() {
  byte position, seen;
  bool passed;
end:
  do
  :: d_step { head < TRIGGERS -> position = head; head++ }
    if
    :: faulted  // The position stays empty for good.
    :: true ->
#ifdef NO_WAIT_FOR_ROOM
      passed = true;
#else
      await((position < SLOTS -> 0 : position - SLOTS + 1));
#endif
      if
      :: atomic { passed -> passed = false } fill()
      :: else
      fi
    fi;
    if
    :: true ->  // `sync`
      await(position + 1);
      d_step { assert(!passed || tail > position); passed = false; position = 0 }
    :: position = 0
    fi
  od
}

// `Fifo::poll` and `Fifo::pop`. The copy of a slot is two loads.
active proctype host() {
  byte first;
  do
  :: IS_FILLED(tail) ->
    first = fst[tail % SLOTS];
    d_step { assert(first == tail + 1 && (snd[tail % SLOTS] & 127) == tail + 1); first = 0 }
    d_step { assert(IS_FILLED(tail)); tail++ }
  :: atomic { faulted || stopped -> stopped = true; break }
  :: tail == TRIGGERS -> break
  od
}

// A fault that could always come would hide a deadlock, so there may also be none.
active proctype mishap() {
  if
  :: stopped = true  // `Fifo::abort`
  :: faulted = true  // A wait's time limit, or a reserved bit.
  :: skip
  fi
}
