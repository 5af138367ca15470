#include "formats/scattered_reads.h"

#include <utility>

namespace lockstep::formats {
namespace {

constinit thread_local HeldSource* scattered_reads_holder = nullptr;

}  // namespace

ScatteredReads::ScatteredReads(HeldSource& held)
    : outer_holder_(std::exchange(scattered_reads_holder, &held)) {}

ScatteredReads::~ScatteredReads() { scattered_reads_holder = outer_holder_; }

HeldSource* ScatteredReads::holder() { return scattered_reads_holder; }

}  // namespace lockstep::formats
