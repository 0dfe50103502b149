#ifndef WEFT_SHMEM_TABLE_H
#define WEFT_SHMEM_TABLE_H

/* The one table from which the typed functions of <shmem.h> and <rocshmem/rocshmem.hpp> are made. It is no part of
 * either interface.
 *
 * A list of types calls X(type, name_, argument). The underscore keeps a program's macros from replacing the name.
 * A list of functions calls F(result, name, (parameters), call). The call is a method of `SymmetricHeapDeviceHandle`,
 * and may use `kCallers`, `context`, `rank(pe)` and the helpers of <weft/shmem_calls.hpp>. */

/* _Generic takes each type once, so the types that are only other names for one stand apart. */

#define WEFT_SHMEM_SIGNED_INTS(X, a) X(int, int_, a) X(long, long_, a) X(long long, longlong_, a)
#define WEFT_SHMEM_UNSIGNED_INTS(X, a) \
  X(unsigned int, uint_, a) X(unsigned long, ulong_, a) X(unsigned long long, ulonglong_, a)
#define WEFT_SHMEM_SIGNED_WORDS(X, a) X(int32_t, int32_, a) X(int64_t, int64_, a)
#define WEFT_SHMEM_UNSIGNED_WORDS(X, a) X(uint32_t, uint32_, a) X(uint64_t, uint64_, a)
#define WEFT_SHMEM_SIGNED_BYTES(X, a) X(int8_t, int8_, a) X(int16_t, int16_, a)
#define WEFT_SHMEM_UNSIGNED_BYTES(X, a) X(uint8_t, uint8_, a) X(uint16_t, uint16_, a)
#define WEFT_SHMEM_FLOATS(X, a) X(float, float_, a) X(double, double_, a)
#define WEFT_SHMEM_COMPLEX(X, a) X(float _Complex, complexf_, a) X(double _Complex, complexd_, a)
#define WEFT_SHMEM_OTHER_NAMES(X, a) \
  WEFT_SHMEM_SIGNED_WORDS(X, a) WEFT_SHMEM_UNSIGNED_WORDS(X, a) X(size_t, size_, a) X(ptrdiff_t, ptrdiff_, a)

#define WEFT_SHMEM_AMO_DISTINCT(X, a) WEFT_SHMEM_SIGNED_INTS(X, a) WEFT_SHMEM_UNSIGNED_INTS(X, a)
#define WEFT_SHMEM_AMO_TYPES(X, a) WEFT_SHMEM_AMO_DISTINCT(X, a) WEFT_SHMEM_OTHER_NAMES(X, a)
#define WEFT_SHMEM_EXTENDED_DISTINCT(X, a) WEFT_SHMEM_AMO_DISTINCT(X, a) WEFT_SHMEM_FLOATS(X, a)
#define WEFT_SHMEM_EXTENDED_TYPES(X, a) WEFT_SHMEM_AMO_TYPES(X, a) WEFT_SHMEM_FLOATS(X, a)
#define WEFT_SHMEM_BITWISE_DISTINCT(X, a) WEFT_SHMEM_UNSIGNED_INTS(X, a) WEFT_SHMEM_SIGNED_WORDS(X, a)
#define WEFT_SHMEM_BITWISE_TYPES(X, a) WEFT_SHMEM_BITWISE_DISTINCT(X, a) WEFT_SHMEM_UNSIGNED_WORDS(X, a)
#define WEFT_SHMEM_WAIT_DISTINCT(X, a) WEFT_SHMEM_AMO_DISTINCT(X, a) X(short, short_, a) X(unsigned short, ushort_, a)
#define WEFT_SHMEM_WAIT_TYPES(X, a) WEFT_SHMEM_WAIT_DISTINCT(X, a) WEFT_SHMEM_OTHER_NAMES(X, a)
#define WEFT_SHMEM_GPU_DISTINCT(X, a) \
  WEFT_SHMEM_WAIT_DISTINCT(X, a)      \
  WEFT_SHMEM_FLOATS(X, a) X(char, char_, a) X(signed char, schar_, a) X(unsigned char, uchar_, a)
#define WEFT_SHMEM_GPU_TYPES(X, a) \
  WEFT_SHMEM_GPU_DISTINCT(X, a)    \
  WEFT_SHMEM_OTHER_NAMES(X, a) WEFT_SHMEM_SIGNED_BYTES(X, a) WEFT_SHMEM_UNSIGNED_BYTES(X, a)
#define WEFT_SHMEM_RMA_DISTINCT(X, a) WEFT_SHMEM_GPU_DISTINCT(X, a) X(long double, longdouble_, a)
#define WEFT_SHMEM_RMA_TYPES(X, a) WEFT_SHMEM_GPU_TYPES(X, a) X(long double, longdouble_, a)
#define WEFT_SHMEM_SUM_DISTINCT(X, a) WEFT_SHMEM_RMA_DISTINCT(X, a) WEFT_SHMEM_COMPLEX(X, a)
#define WEFT_SHMEM_SUM_TYPES(X, a) WEFT_SHMEM_RMA_TYPES(X, a) WEFT_SHMEM_COMPLEX(X, a)
#define WEFT_SHMEM_MASK_DISTINCT(X, a) \
  WEFT_SHMEM_BITWISE_DISTINCT(X, a)    \
  WEFT_SHMEM_SIGNED_BYTES(X, a) X(unsigned char, uchar_, a) X(unsigned short, ushort_, a)
#define WEFT_SHMEM_MASK_TYPES(X, a) \
  WEFT_SHMEM_MASK_DISTINCT(X, a)    \
  WEFT_SHMEM_UNSIGNED_WORDS(X, a) WEFT_SHMEM_UNSIGNED_BYTES(X, a) X(size_t, size_, a)
#define WEFT_SHMEM_SIZES(X, a) X(8, a) X(16, a) X(32, a) X(64, a) X(128, a)

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): their arguments are types */

/* Functions that move data. `E` is the type that the heap sees, where the interface has `T`. */

#define WEFT_SHMEM_BLOCKS(F, T, E, PUT, GET) \
  F(void, PUT, (T* dest, const T* source, size_t nelems, int pe), \
    put<kCallers>(as<E>(dest), as<E>(source), nelems, rank(pe), context)) \
  F(void, GET, (T* dest, const T* source, size_t nelems, int pe), \
    get<kCallers>(as<E>(dest), as<E>(source), nelems, rank(pe), context)) \
  F(void, PUT##_nbi, (T* dest, const T* source, size_t nelems, int pe), \
    startPut<kCallers>(as<E>(dest), as<E>(source), nelems, rank(pe), context)) \
  F(void, GET##_nbi, (T* dest, const T* source, size_t nelems, int pe), \
    startGet<kCallers>(as<E>(dest), as<E>(source), nelems, rank(pe), context)) \
  F(void, PUT##_signal, \
    (T* dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t signal, int sig_op, int pe), \
    putWithSignal<kCallers>(as<E>(dest), as<E>(source), nelems, sig_addr, signal, signalOp(sig_op), rank(pe), context)) \
  F(void, PUT##_signal_nbi, \
    (T* dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t signal, int sig_op, int pe), \
    startPutWithSignal<kCallers>(as<E>(dest), as<E>(source), nelems, sig_addr, signal, signalOp(sig_op), rank(pe), \
                                 context))

#define WEFT_SHMEM_STRIDES(F, T, E, PUT, GET) \
  F(void, PUT, (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe), \
    putStrided<kCallers>(as<E>(dest), as<E>(source), dst, sst, nelems, rank(pe), context)) \
  F(void, GET, (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe), \
    getStrided<kCallers>(as<E>(dest), as<E>(source), dst, sst, nelems, rank(pe), context))

#define WEFT_SHMEM_TYPED_TRANSFERS(T, N, F) \
  WEFT_SHMEM_BLOCKS(F, T, Element<sizeof(T)>, N##put, N##get) \
  WEFT_SHMEM_STRIDES(F, T, Element<sizeof(T)>, N##iput, N##iget)

#define WEFT_SHMEM_SIZED_TRANSFERS(BITS, F) \
  WEFT_SHMEM_BLOCKS(F, void, Element<BITS / 8>, put##BITS, get##BITS) \
  WEFT_SHMEM_STRIDES(F, void, Element<BITS / 8>, iput##BITS, iget##BITS)

#define WEFT_SHMEM_TRANSFERS(F, TYPES) \
  TYPES(WEFT_SHMEM_TYPED_TRANSFERS, F) \
  WEFT_SHMEM_SIZES(WEFT_SHMEM_SIZED_TRANSFERS, F) \
  WEFT_SHMEM_BLOCKS(F, void, Element<1>, putmem, getmem)

/* Functions on one value. */

#define WEFT_SHMEM_ELEMENTS(T, N, F) \
  F(void, N##p, (T* dest, T value, int pe), store(dest, value, rank(pe), context)) \
  F(T, N##g, (const T* source, int pe), load(source, rank(pe), context))

#define WEFT_SHMEM_UNPACK(...) __VA_ARGS__

/* One that returns a value, and its form that stores the value in `fetch`. */
#define WEFT_SHMEM_FETCHING(F, T, NAME, PARAMETERS, ...) \
  F(T, NAME, PARAMETERS, __VA_ARGS__) \
  F(void, NAME##_nbi, (T* fetch, WEFT_SHMEM_UNPACK PARAMETERS), __VA_ARGS__ >> Into<T>{fetch})

#define WEFT_SHMEM_COMBINING(F, T, NAME, FETCHING_NAME, OP) \
  F(void, NAME, (T* dest, T value, int pe), update<AtomicOp::OP>(dest, value, rank(pe), context)) \
  WEFT_SHMEM_FETCHING(F, T, FETCHING_NAME, (T* dest, T value, int pe), \
                      fetchUpdate<AtomicOp::OP>(dest, value, rank(pe), context))

#define WEFT_SHMEM_STANDARD_ATOMICS(T, N, F) \
  WEFT_SHMEM_COMBINING(F, T, N##atomic_add, N##atomic_fetch_add, Add) \
  F(void, N##atomic_inc, (T* dest, int pe), update<AtomicOp::Add>(dest, 1, rank(pe), context)) \
  WEFT_SHMEM_FETCHING(F, T, N##atomic_fetch_inc, (T* dest, int pe), \
                      fetchUpdate<AtomicOp::Add>(dest, 1, rank(pe), context)) \
  WEFT_SHMEM_FETCHING(F, T, N##atomic_compare_swap, (T* dest, T cond, T value, int pe), \
                      compareAndSwap(dest, cond, value, rank(pe), context))

#define WEFT_SHMEM_EXTENDED_ATOMICS(T, N, F) \
  WEFT_SHMEM_COMBINING(F, T, N##atomic_set, N##atomic_swap, Set) \
  WEFT_SHMEM_FETCHING(F, T, N##atomic_fetch, (const T* source, int pe), atomicLoad(source, rank(pe), context))

#define WEFT_SHMEM_BITWISE_ATOMICS(T, N, F) \
  WEFT_SHMEM_COMBINING(F, T, N##atomic_and, N##atomic_fetch_and, And) \
  WEFT_SHMEM_COMBINING(F, T, N##atomic_or, N##atomic_fetch_or, Or) \
  WEFT_SHMEM_COMBINING(F, T, N##atomic_xor, N##atomic_fetch_xor, Xor)

#define WEFT_SHMEM_VALUES(F, TYPES) \
  TYPES(WEFT_SHMEM_ELEMENTS, F) \
  WEFT_SHMEM_AMO_TYPES(WEFT_SHMEM_STANDARD_ATOMICS, F) \
  WEFT_SHMEM_EXTENDED_TYPES(WEFT_SHMEM_EXTENDED_ATOMICS, F) \
  WEFT_SHMEM_BITWISE_TYPES(WEFT_SHMEM_BITWISE_ATOMICS, F)

/* Functions that look at the caller's own memory. */

#define WEFT_SHMEM_SEARCHES(F, T, ALL, ANY, SOME, ALL_RESULT, VERB, LAST) \
  F(ALL_RESULT, ALL, (T* ivars, size_t nelems, const int* status, int cmp, LAST cmp_value), \
    VERB##All(conditions<T>(ivars, nelems, status, cmp, cmp_value))) \
  F(size_t, ANY, (T* ivars, size_t nelems, const int* status, int cmp, LAST cmp_value), \
    VERB##Any(conditions<T>(ivars, nelems, status, cmp, cmp_value))) \
  F(size_t, SOME, (T* ivars, size_t nelems, size_t* indices, const int* status, int cmp, LAST cmp_value), \
    VERB##Some(conditions<T>(ivars, nelems, status, cmp, cmp_value), indices))

#define WEFT_SHMEM_SETS(F, T, NAME, ALL_RESULT, VERB) \
  WEFT_SHMEM_SEARCHES(F, T, NAME##_all, NAME##_any, NAME##_some, ALL_RESULT, VERB, T) \
  WEFT_SHMEM_SEARCHES(F, T, NAME##_all_vector, NAME##_any_vector, NAME##_some_vector, ALL_RESULT, VERB, const T*)

#define WEFT_SHMEM_TYPED_WAITS(T, N, F) \
  F(void, N##wait_until, (volatile T* ivar, int cmp, T cmp_value), \
    waitUntil(const_cast<T*>(ivar), comparison(cmp), cmp_value)) \
  F(int, N##test, (volatile T* ivar, int cmp, T cmp_value), test(const_cast<T*>(ivar), comparison(cmp), cmp_value)) \
  WEFT_SHMEM_SETS(F, T, N##wait_until, void, waitFor) \
  WEFT_SHMEM_SETS(F, T, N##test, int, test)

#define WEFT_SHMEM_SIGNAL_WAITS(F) \
  F(uint64_t, signal_fetch, (const uint64_t* sig_addr), \
    waitForSignal<kCallers>(sig_addr, Comparison::GreaterOrEqual, 0)) \
  F(uint64_t, signal_wait_until, (uint64_t* sig_addr, int cmp, uint64_t cmp_value), \
    waitForSignal<kCallers>(sig_addr, comparison(cmp), cmp_value))

/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#endif
