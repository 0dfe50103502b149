// How the ranks of a team agree on who is left: one proposal by majority, as in src/membership/.
//
// Checked: no two live ranks go on from different decisions; a decision has only ranks that spoke; and once the mishaps
// stop, each live caller ends with a decision or a withdrawal. Any exit may be seen by any rank, at any time after it.
//
// It does not cover the next proposal, which ranks bring in the new team's `Membership` if that team fails as it forms, nor
// newcomers that outlive all ranks of a decision. For their sake `ExitWatch` hides such a rank's exit.
//
// Each of these must fail:
//   -DEXITS_NEVER_COUNT  ranks that have exited do not count, although others are out of reach
//   -DTRUSTS_REFUSALS    a live rank can look as if it had exited, as behind a firewall that answers with resets
//   -DSKIPS_LATE_RANKS   a rank whose caller has not come is in reach without having answered
//   -DTIES_WIN           any half of the ranks is a majority
//   -DNO_EPITAPHS        a rank that drops its team always looks as if it had exited
//   -DLEARNS_ANYTHING    an acceptor takes a decision although it has accepted another value
//
// A request and its answer are one step. Any request may never arrive, and any answer may go uncounted, which covers
// partitions of any shape and ranks that are wrongly thought silent or late. A rank has one word, so a value is a set.

#if defined(TIES_WIN)  // These two bugs need an even number of ranks.
#define RANKS 2
#elif defined(LEARNS_ANYTHING)
#define RANKS 4
#define BALLOTS 2
#define SAFETY_ONLY
#endif
#ifndef RANKS
#define RANKS 3  // From 2 to 4.
#endif
#ifndef BALLOTS
#define BALLOTS 3  // Attempts of all leaders together, up to 4. Only their order matters, so each is a number.
#endif

#define BIT(i) (1 << (i))
#define ALL (BIT(RANKS) - 1)
#define HAS(set, i) (((set) >> (i)) & 1)
#define SIZE(set) (HAS(set, 0) + HAS(set, 1) + HAS(set, 2) + HAS(set, 3))
#ifdef TIES_WIN
#define WINS_TIE(some, of) (some)
#else
#define WINS_TIE(some, of) ((some) & (of) & -(of))
#endif
#define IS_MAJORITY(some, of) (2 * SIZE(some) > SIZE(of) || (2 * SIZE(some) == SIZE(of) && WINS_TIE(some, of)))
#define PICK(i, FITS) if :: FITS(0) -> i = 0 :: FITS(1) -> i = 1 :: FITS(2) -> i = 2 :: FITS(3) -> i = 3 fi

// `Gone` is a rank whose lines end as exited: it has died, or has dropped its team and left no `MovedOn`.
mtype = {Absent, Waiting, Decided, Withdrawn, MovedOn, Gone};
mtype state[RANKS] = Absent;

// `Acceptor`. A rank keeps `decision` when it drops its team, or dies.
byte promised[RANKS], acceptedIn[RANKS], accepted[RANKS], decision[RANKS];
// `Leader`. `ballot` is 0 in a follower. `yes` has the ranks that have answered its latest request, and `ready` those
// that have given a word. Then it `hasProposed`.
bool hasProposed[RANKS];
byte ballot[RANKS], yes[RANKS], ready[RANKS], adoptedFrom[RANKS], proposal[RANKS];

byte spoke, dead, usedBallots;
int made, knownToAll;  // Sets of decided values.
bool calm;             // No more mishaps. Else one could always happen, and would hide a rank that is stuck.

hidden byte each;

#define me _pid
#define IS_VOTING(r) (state[r] == Absent || state[r] == Waiting)
#define IS_MEMBER(r) HAS(decision[r], r)
#define GOES_ON(r) (IS_MEMBER(r) && !HAS(dead, r))

inline stopLeading(r) {
  ballot[r] = 0; hasProposed[r] = false; yes[r] = 0; ready[r] = 0; adoptedFrom[r] = 0; proposal[r] = 0
}

// What can no longer matter is cleared, so that equal states look equal.
inline finish(r, how) {
  state[r] = how; promised[r] = 0; acceptedIn[r] = 0; accepted[r] = 0;
  stopLeading(r)
}

inline learn(r) {
  assert((value & ~spoke) == 0);
  if
#ifndef LEARNS_ANYTHING
  :: accepted[r] != 0 && accepted[r] != value -> finish(r, Withdrawn)
#endif
  :: else ->
    decision[r] = value;
    finish(r, Decided);
    for (each : 0 .. RANKS - 1) {
      assert(decision[each] == value || !GOES_ON(r) || !GOES_ON(each))
    }
  fi
}

// Whether the leader's Invite or Propose would change anything at `v`. A rank that abstains just gives no Yes.
#define ANSWERS(v) (v < RANKS && ballot[me] != 0 && state[v % RANKS] != Withdrawn && state[v % RANKS] != Gone && \
  (!HAS(yes[me], v) || (!hasProposed[me] && !HAS(ready[me], v) && state[v % RANKS] == Waiting)))

// `Acceptor::onFrame` or the tombstone, and then `Leader::hear`.
inline ask(v) {
  if
  :: state[v] == MovedOn -> finish(me, Withdrawn)
  :: state[v] == Decided -> value = decision[v]; learn(me)
  :: IS_VOTING(v) && promised[v] > ballot[me] -> stopLeading(me)
  :: else ->
    promised[v] = ballot[me];
    if
    :: ballot[v] < promised[v] -> stopLeading(v)
    :: else
    fi;
    if
    :: hasProposed[me] -> acceptedIn[v] = ballot[me]; accepted[v] = proposal[me]
    :: !hasProposed[me] && acceptedIn[v] > adoptedFrom[me] ->
      adoptedFrom[me] = acceptedIn[v]; proposal[me] = accepted[v]
    :: else
    fi;
    yes[me] = yes[me] | BIT(v);
    ready[me] = ready[me] | (state[v] == Waiting && !hasProposed[me] -> BIT(v) : 0)
  fi
}

// `Leader::isPending`, where no line falls silent. Before the proposal, any other rank may be found late.
#define IS_PENDING(v) (v < RANKS && state[v % RANKS] != Withdrawn && state[v % RANKS] != Gone && \
  (!HAS(yes[me], v) || (v == me && !hasProposed[me] && !HAS(ready[me], v))))
#define MAY_ADVANCE (ballot[me] != 0 && !(calm && (IS_PENDING(0) || IS_PENDING(1) || IS_PENDING(2) || IS_PENDING(3))))

// `Leader::checkMajority`.
#define IN_FAVOUR (inReach & yes[me] & ready[me])
#ifdef EXITS_NEVER_COUNT
#define IS_QUORUM IS_MAJORITY(IN_FAVOUR, ALL & ~exited)
#else
#define IS_QUORUM IS_MAJORITY(IN_FAVOUR, ((inReach | exited) == ALL -> inReach : ALL))
#endif
#ifdef TRUSTS_REFUSALS
#define SEES_EXIT(r) (r != me)
#else
#define SEES_EXIT(r) (state[r] == Gone)
#endif
#ifdef SKIPS_LATE_RANKS
#define IS_IN_REACH(r) (HAS(yes[me], r) || state[r] == Withdrawn || !HAS(ready[me], r))
#else
#define IS_IN_REACH(r) (HAS(yes[me], r) || state[r] == Withdrawn)
#endif
#ifdef NO_EPITAPHS
#define NEEDS_EPITAPH false
#else
#define NEEDS_EPITAPH !HAS(knownToAll, decision[me])
#endif

// `Leader::advance`. An exit may go unseen or be distrusted, also that of a rank that has said Yes.
inline advance() {
  for (i : 0 .. RANKS - 1) {
    if
    :: IS_IN_REACH(i) -> inReach = inReach | BIT(i)
    :: SEES_EXIT(i) -> exited = exited | BIT(i)
    :: !calm || !HAS(yes[me], i)
    fi
  }
  d_step {
    if
    :: !IS_QUORUM -> finish(me, Withdrawn)
    :: IS_QUORUM && !hasProposed[me] ->
      proposal[me] = (proposal[me] == 0 -> IN_FAVOUR : proposal[me]);
      hasProposed[me] = true; ready[me] = IN_FAVOUR; yes[me] = 0; adoptedFrom[me] = 0
    :: else ->
      value = proposal[me];
      made = made | BIT(value);
      knownToAll = knownToAll | ((yes[me] | exited) == ALL -> BIT(value) : 0);
      learn(me)
    fi;
    i = 0; inReach = 0; exited = 0; value = 0
  }
}

// `Round::advance`. A link that breaks, or an Outbid, can make a caller lead anew at any time.
#define FOLLOWS(r) (r < RANKS && promised[me] != 0 && ballot[r % RANKS] == promised[me])
#define IS_IDLE (ballot[me] == 0 && !FOLLOWS(0) && !FOLLOWS(1) && !FOLLOWS(2) && !FOLLOWS(3))
#define IS_FREE(b) (b < BALLOTS && !HAS(usedBallots, b) && b >= promised[me] && b >= ballot[me])
#define MAY_LEAD(b) (state[me] == Waiting && (!calm || IS_IDLE) && IS_FREE(b))
#define IS_OUT_OF_TIME (state[me] == Waiting && IS_IDLE && !IS_FREE(0) && !IS_FREE(1) && !IS_FREE(2) && !IS_FREE(3))

active [RANKS] proctype rank() {
  byte i, inReach, exited, value;
end:
  do
  :: atomic { PICK(i, MAY_LEAD); stopLeading(me); ballot[me] = i + 1; usedBallots = usedBallots | BIT(i); i = 0 }
  :: atomic { PICK(i, ANSWERS); d_step { ask(i); i = 0; value = 0 } }
  :: atomic { MAY_ADVANCE -> advance() }
  :: d_step { IS_OUT_OF_TIME -> finish(me, Withdrawn) }

  // What follows may happen, and need not.
  :: d_step { !calm && state[me] == Absent -> state[me] = Waiting; spoke = spoke | BIT(me) }
  // A Decided, from a leader or passed on, however late.
  :: atomic {
      !calm && IS_VOTING(me) && made != 0 ->
      do
      :: HAS(made, value) -> break
      :: (made >> value) > 1 -> value++
      od;
      d_step { learn(me); value = 0 }
    }
  // An abort, the time limit or a NoQuorum.
  :: d_step { !calm && IS_VOTING(me) -> finish(me, Withdrawn) }
  // It drops its team after a decision: `Acceptor::tombstoneFrame`.
  :: d_step { !calm && state[me] == Decided -> state[me] = (NEEDS_EPITAPH -> MovedOn : Gone) }
  // It dies, or drops its team before it has accepted anything. Afterwards that is only a withdrawal.
  :: d_step { !calm && !HAS(dead, me) -> finish(me, Gone); dead = dead | BIT(me) }
  od
}

#define WAITS(r) (r < RANKS && state[r % RANKS] == Waiting)

#ifndef SAFETY_ONLY  // It halves the states.
active proctype ending() {
  calm = true;
  // A caller that waits for good keeps this from its end, which is an invalid end state.
  timeout && !WAITS(0) && !WAITS(1) && !WAITS(2) && !WAITS(3)
}
#endif
