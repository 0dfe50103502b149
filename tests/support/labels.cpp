#include "support/labels.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "support/ranks.hpp"

namespace weft::test {
namespace {

using Labels = std::set<std::string>;

/// A test with one value of its parameter.
struct LabelledCase {
  std::string name;
  Labels labels;
};

std::map<std::string, Labels>& statedLabels() {
  static std::map<std::string, Labels> labels;
  return labels;
}

/// A parameter prints as its layout, and then its transport if that is not the one within a host.
Labels labelsOfParameter(std::string_view printed) {
  Labels labels;
  if (printed.starts_with(kCpuThreads.name())) labels.insert("threads");
  if (printed.starts_with(kCpuProcesses.name())) labels.insert("processes");
  if (printed.starts_with(kCpuHosts.name())) labels.insert("hosts");
  if (printed.find("Over") != std::string_view::npos) labels.insert(printed.ends_with("OverTcp") ? "tcp" : "nic");
  return labels;
}

void applyStatedLabels(const std::string& name, Labels& labels) {
  for (const std::string& stated : statedLabels()[name]) {
    const size_t at = stated.find('@');
    if (at == std::string::npos || labels.contains(stated.substr(at + 1))) labels.insert(stated.substr(0, at));
  }
}

/// The cases of each test, by "Suite.Test".
std::map<std::string, std::vector<LabelledCase>> listLabelledCases() {
  std::map<std::string, std::vector<LabelledCase>> tests;
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int suiteIndex = 0; suiteIndex < all.total_test_suite_count(); ++suiteIndex) {
    const testing::TestSuite& suite = *all.GetTestSuite(suiteIndex);
    for (int index = 0; index < suite.total_test_count(); ++index) {
      const testing::TestInfo& info = *suite.GetTestInfo(index);
      const std::string name = std::string(suite.name()) + "." + info.name();
      const std::string test = name.substr(0, name.find('/'));
      Labels labels = labelsOfParameter(info.value_param() != nullptr ? info.value_param() : "");
      if (name.find("Gpu") != std::string::npos) labels.insert("gpu");
      applyStatedLabels(suite.name(), labels);
      applyStatedLabels(test, labels);
      tests[test].push_back({name, labels});
    }
  }
  return tests;
}

/// Adds the labels that depend on a test's other cases. `row` shifts the sample from one test to the next, so that a
/// suite's tests together cover every transport.
void labelRepeats(std::vector<LabelledCase>& cases, size_t row) {
  constexpr int kManyCases = 7;
  constexpr size_t kSampleOneIn = 3;
  const auto count = [&](const char* label) {
    return std::ranges::count_if(cases, [&](const LabelledCase& each) { return each.labels.contains(label); });
  };
  const bool isOnThreadsToo = count("threads") > 0;
  const bool isOnHostsToo = count("hosts") > 0;
  const bool isOnProcessesToo = count("processes") > 0;
  const bool isSampled = std::ssize(cases) - count("gpu") >= kManyCases;
  // Threads are counted apart, since ThreadSanitizer runs only those cases.
  size_t onThreads = row;
  size_t onOthers = row;
  for (auto& [name, labels] : cases) {
    if (labels.contains("gpu")) continue;
    const bool isOnThreads = labels.contains("threads");
    const bool isOnProcesses = labels.contains("processes");
    const bool hasTransport = labels.contains("tcp") || labels.contains("nic");
    if (isOnProcesses && isOnThreadsToo) labels.insert("repeats-threads");
    if (isOnThreads && (isOnProcessesToo || (isOnHostsToo && !hasTransport))) labels.insert("repeats-processes");
    if (isOnProcesses && isOnHostsToo && !hasTransport) labels.insert("repeats-hosts");
    if (isSampled && (isOnThreads ? onThreads : onOthers)++ % kSampleOneIn != 0) labels.insert("unsampled");
  }
}

}  // namespace

bool addLabels(const char* name, std::initializer_list<const char*> labels) {
  statedLabels()[name].insert(labels.begin(), labels.end());
  return true;
}

void printLabels(std::ostream& out) {
  size_t row = 0;
  for (auto& [test, cases] : listLabelledCases()) {
    labelRepeats(cases, row++);
    for (const auto& [name, labels] : cases) {
      out << "set_tests_properties(" << name << " PROPERTIES LABELS \"";
      for (const std::string& label : labels) out << label << ';';
      out << "\")\n";
    }
  }
}

}  // namespace weft::test
