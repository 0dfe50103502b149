#pragma once

// CTest labels, by which `./dev sanitize` and `./dev arm` choose their tests. docs/development.md lists them.

#include <gtest/gtest.h>

#include <initializer_list>
#include <ostream>

namespace weft::test {

/// `name` is "Suite" or "Suite.Test". A label such as "slow@hosts" goes only to the cases that have the label "hosts".
bool addLabels(const char* name, std::initializer_list<const char*> labels);

/// Prints CMake code that gives each test its stated labels, and those that follow from its parameter.
void printLabels(std::ostream& out);

/// Labels every test of a suite.
#define LABEL_SUITE(Suite, ...) \
  [[maybe_unused]] const bool kLabelsOf##Suite = ::weft::test::addLabels(#Suite, {__VA_ARGS__})

/// `TEST`, `TEST_F` and `TEST_P`, with labels.
#define LABELLED_TEST(Suite, Name, ...)                                                                          \
  [[maybe_unused]] const bool kLabelsOf##Suite##Name = ::weft::test::addLabels(#Suite "." #Name, {__VA_ARGS__}); \
  TEST(Suite, Name)
#define LABELLED_TEST_F(Suite, Name, ...)                                                                        \
  [[maybe_unused]] const bool kLabelsOf##Suite##Name = ::weft::test::addLabels(#Suite "." #Name, {__VA_ARGS__}); \
  TEST_F(Suite, Name)
#define LABELLED_TEST_P(Suite, Name, ...)                                                                        \
  [[maybe_unused]] const bool kLabelsOf##Suite##Name = ::weft::test::addLabels(#Suite "." #Name, {__VA_ARGS__}); \
  TEST_P(Suite, Name)

}  // namespace weft::test
