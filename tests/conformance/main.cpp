// usage: spool-conformance          prints the operators that it knows
//        spool-conformance FILE...  prints the name, verdict and reason of each case, between tabs

#include "conformance/case.h"

int main(int count, char** words) {
  using namespace conformance;
  constexpr std::array verdicts = {"passed",   "left out",  "refused",
                                   "accepted", "undefined", "wrong"};
  if (count == 1) {
    for (const auto& [name, call] : operators()) fmt::print("{}\n", name);
  }
  for (int n = 1; n < count; ++n) {
    for (const Case& one : read_cases(words[n])) {
      const auto [verdict, why] = judge(one);
      fmt::print("{}\t{}\t{}\n", one.name, verdicts.at(static_cast<std::size_t>(verdict)), why);
    }
  }
}
