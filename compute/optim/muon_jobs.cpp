#include "compute/optim/muon_jobs.h"

#include <algorithm>
#include <functional>

#include "compute/optim/newton_schulz.h"
#include "compute/optim/optimizer.h"

namespace troupe::compute {
namespace {

std::vector<MuonJob::Owner> owners_of(const ParameterGroup& group, const Parameter& parameter,
                                      Range rows, int ranks) {
  std::vector<MuonJob::Owner> owners;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range owned = overlap(group.owned_rows(parameter, rank), rows);
    if (!owned.empty()) owners.push_back({rank, owned});
  }
  return owners;
}

void choose_workers(std::vector<MuonJob>& jobs, int ranks) {
  double even_share = 0;
  for (const MuonJob& job : jobs) even_share += job.cost / ranks;
  std::vector<double> loads(ranks);
  for (MuonJob& job : jobs) {
    const auto rows_owned = [](const MuonJob::Owner& owner) { return owner.rows.size(); };
    const int home = std::ranges::max(job.owners, {}, rows_owned).rank;
    const auto idlest = std::ranges::min_element(loads);
    const bool stays = loads[home] + job.cost <= even_share || loads[home] == *idlest;
    job.worker = stays ? home : static_cast<int>(idlest - loads.begin());
    loads[job.worker] += job.cost;
  }
}

}  // namespace

std::vector<MuonJob> plan_muon_jobs(const ParameterLayout& layout, int ranks, DType precision,
                                    int iterations) {
  std::vector<MuonJob> jobs;
  for (const ParameterGroup& group : layout.groups()) {
    for (const Parameter& parameter : group.parameters()) {
      if (!parameter.spec.is_hidden) continue;
      for (const Range rows : logical_parts(parameter.spec)) {
        jobs.push_back(
            {&parameter, rows, owners_of(group, parameter, rows, ranks),
             NewtonSchulz::cost(rows.size(), parameter.spec.row_size(), precision, iterations)});
      }
    }
  }
  std::ranges::stable_sort(jobs, std::greater(), &MuonJob::cost);
  choose_workers(jobs, ranks);
  return jobs;
}

}  // namespace troupe::compute
