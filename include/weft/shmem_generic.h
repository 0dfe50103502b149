#ifndef WEFT_SHMEM_GENERIC_H
#define WEFT_SHMEM_GENERIC_H

/* The C11 names of <shmem.h>, which choose a function by the type that a pointer points to. */

/* NOLINTBEGIN(readability-identifier-naming): the standard's names */

/* A call ends here if the type is none of the family's. */
void weft_shmem_has_no_function_for_this_type(void);

/* clang-format off */
#define WEFT_SHMEM_FIRST(first, ...) first
#define WEFT_SHMEM_SECOND(first, second, ...) second
#define WEFT_SHMEM_FIFTH(first, second, third, fourth, fifth, ...) fifth
#define WEFT_SHMEM_PICK(TYPES, CASE, NAME, pointer) \
  _Generic((pointer), TYPES(CASE, NAME) default: weft_shmem_has_no_function_for_this_type)
#define WEFT_SHMEM_CASE(T, N, NAME) T*: shmem_##N##NAME, const T*: shmem_##N##NAME, volatile T*: shmem_##N##NAME,
#define WEFT_SHMEM_CONTEXT_CASE(T, N, NAME) T*: shmem_ctx_##N##NAME, const T*: shmem_ctx_##N##NAME,

/* By the first argument; by the second; by the first or, after a context, the second. */
#define WEFT_SHMEM_BY_FIRST(TYPES, NAME, ...) \
  WEFT_SHMEM_PICK(TYPES, WEFT_SHMEM_CASE, NAME, WEFT_SHMEM_FIRST(__VA_ARGS__, 0))(__VA_ARGS__)
#define WEFT_SHMEM_BY_SECOND(TYPES, NAME, ...) \
  WEFT_SHMEM_PICK(TYPES, WEFT_SHMEM_CASE, NAME, WEFT_SHMEM_SECOND(__VA_ARGS__, 0))(__VA_ARGS__)
#define WEFT_SHMEM_BY_EITHER(TYPES, NAME, ...) \
  _Generic((WEFT_SHMEM_FIRST(__VA_ARGS__, 0)), \
    shmem_ctx_t: WEFT_SHMEM_PICK(TYPES, WEFT_SHMEM_CONTEXT_CASE, NAME, WEFT_SHMEM_SECOND(__VA_ARGS__, 0)), \
    default: WEFT_SHMEM_PICK(TYPES, WEFT_SHMEM_CASE, NAME, WEFT_SHMEM_FIRST(__VA_ARGS__, 0)))(__VA_ARGS__)

#define shmem_put(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, put, __VA_ARGS__)
#define shmem_get(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, get, __VA_ARGS__)
#define shmem_p(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, p, __VA_ARGS__)
#define shmem_g(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, g, __VA_ARGS__)
#define shmem_iput(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, iput, __VA_ARGS__)
#define shmem_iget(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, iget, __VA_ARGS__)
#define shmem_ibput(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, ibput, __VA_ARGS__)
#define shmem_ibget(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, ibget, __VA_ARGS__)
#define shmem_put_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, get_nbi, __VA_ARGS__)
#define shmem_put_signal(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_RMA_DISTINCT, put_signal_nbi, __VA_ARGS__)
#define shmem_signal_add(...) WEFT_SHMEM_FIFTH(__VA_ARGS__, shmem_ctx_signal_add, shmem_signal_add, 0)(__VA_ARGS__)
#define shmem_signal_set(...) WEFT_SHMEM_FIFTH(__VA_ARGS__, shmem_ctx_signal_set, shmem_signal_set, 0)(__VA_ARGS__)

#define shmem_atomic_add(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_AMO_DISTINCT, atomic_compare_swap_nbi, __VA_ARGS__)
#define shmem_atomic_set(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_EXTENDED_DISTINCT, atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_EXTENDED_DISTINCT, atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_EXTENDED_DISTINCT, atomic_swap_nbi, __VA_ARGS__)
#define shmem_atomic_fetch(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_EXTENDED_DISTINCT, atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_EXTENDED_DISTINCT, atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_and(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) WEFT_SHMEM_BY_EITHER(WEFT_SHMEM_BITWISE_DISTINCT, atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_wait_until(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, wait_until, __VA_ARGS__)
#define shmem_wait_until_all(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, wait_until_all, __VA_ARGS__)
#define shmem_wait_until_any(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, wait_until_any, __VA_ARGS__)
#define shmem_wait_until_some(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, wait_until_some, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, wait_until_some_vector, __VA_ARGS__)
#define shmem_test(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, test, __VA_ARGS__)
#define shmem_test_all(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, test_all, __VA_ARGS__)
#define shmem_test_any(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, test_any, __VA_ARGS__)
#define shmem_test_some(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, test_some, __VA_ARGS__)
#define shmem_test_all_vector(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, test_all_vector, __VA_ARGS__)
#define shmem_test_any_vector(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, test_any_vector, __VA_ARGS__)
#define shmem_test_some_vector(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_WAIT_DISTINCT, test_some_vector, __VA_ARGS__)

#define shmem_broadcast(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_RMA_DISTINCT, broadcast, __VA_ARGS__)
#define shmem_collect(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_RMA_DISTINCT, collect, __VA_ARGS__)
#define shmem_fcollect(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_RMA_DISTINCT, fcollect, __VA_ARGS__)
#define shmem_alltoall(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_RMA_DISTINCT, alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_RMA_DISTINCT, alltoalls, __VA_ARGS__)
#define shmem_min_reduce(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_RMA_DISTINCT, min_reduce, __VA_ARGS__)
#define shmem_max_reduce(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_RMA_DISTINCT, max_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_SUM_DISTINCT, sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_SUM_DISTINCT, prod_reduce, __VA_ARGS__)
#define shmem_and_reduce(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_MASK_DISTINCT, and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_MASK_DISTINCT, or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_MASK_DISTINCT, xor_reduce, __VA_ARGS__)
#define shmem_sum_inscan(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_SUM_DISTINCT, sum_inscan, __VA_ARGS__)
#define shmem_sum_exscan(...) WEFT_SHMEM_BY_SECOND(WEFT_SHMEM_SUM_DISTINCT, sum_exscan, __VA_ARGS__)
#define shmem_sync(...) WEFT_SHMEM_FIFTH(__VA_ARGS__, shmem_sync, 0, 0, shmem_team_sync, 0)(__VA_ARGS__)

/* Deprecated names. */
#define shmem_cswap(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_SIGNED_INTS, cswap, __VA_ARGS__)
#define shmem_fadd(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_SIGNED_INTS, fadd, __VA_ARGS__)
#define shmem_finc(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_SIGNED_INTS, finc, __VA_ARGS__)
#define shmem_add(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_SIGNED_INTS, add, __VA_ARGS__)
#define shmem_inc(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_SIGNED_INTS, inc, __VA_ARGS__)
#define shmem_swap(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_OLD_EXTENDED, swap, __VA_ARGS__)
#define shmem_fetch(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_OLD_EXTENDED, fetch, __VA_ARGS__)
#define shmem_set(...) WEFT_SHMEM_BY_FIRST(WEFT_SHMEM_OLD_EXTENDED, set, __VA_ARGS__)
/* clang-format on */
/* NOLINTEND(readability-identifier-naming) */

#endif
