// The functions of an MTP session.

#include "capi/objects.h"

namespace lockstep::capi {

struct MtpState {
  MtpSession session;
  std::size_t longest_draft;
};

template <>
struct Object<lockstep_mtp> : Exclusive<MtpState> {
  static constexpr std::string_view kName = "session";
  using Exclusive::Exclusive;
};

}  // namespace lockstep::capi

using namespace lockstep;
using namespace lockstep::capi;

lockstep_mtp* lockstep_mtp_create(lockstep_engine* engine, const char* options) {
  return construct<lockstep_mtp>([&] {
    MtpOptions read;
    read_options(options, [&](const JsonReader& fields) {
      fields["n_max"].read(read.n_max);
      fields["n_min"].read(read.n_min);
      fields["p_min"].read(read.p_min);
    });
    return make<lockstep_mtp>(
        MtpState{find(engine)->value.mtp_session(read), static_cast<std::size_t>(read.n_max)});
  });
}

void lockstep_mtp_free(lockstep_mtp* session) { destroy(session); }

lockstep_status lockstep_mtp_begin(lockstep_mtp* session, const lockstep_token* prompt,
                                   size_t count) {
  return use(session,
             [&](MtpState& mtp) { mtp.session.begin(array_argument(prompt, count, "prompt")); });
}

lockstep_status lockstep_mtp_draft(lockstep_mtp* session, lockstep_token last,
                                   lockstep_token* draft, size_t capacity, size_t* count) {
  clear_outputs(count);
  return use(session, [&](MtpState& mtp) {
    const std::span<Token> room = array_argument(draft, capacity, "draft");
    required(count, "count");
    if (capacity < mtp.longest_draft) {
      *count = mtp.longest_draft;
      fail_capacity(capacity, mtp.longest_draft);
    }
    *count = std::ranges::copy(mtp.session.draft(last), room.begin()).out - room.begin();
  });
}

lockstep_status lockstep_mtp_process(lockstep_mtp* session, const lockstep_token* tokens,
                                     size_t count) {
  return use(session,
             [&](MtpState& mtp) { mtp.session.process(array_argument(tokens, count, "tokens")); });
}

lockstep_status lockstep_mtp_accept(lockstep_mtp* session, size_t count) {
  return use(session, [&](MtpState& mtp) { mtp.session.accept(count); });
}

lockstep_status lockstep_mtp_logits(lockstep_mtp* session, size_t row, const float** logits,
                                    size_t* count) {
  clear_outputs(logits, count);
  return use(session, [&](const MtpState& mtp) { lend(mtp.session.logits(row), logits, count); });
}

lockstep_status lockstep_mtp_tokens(lockstep_mtp* session, const lockstep_token** tokens,
                                    size_t* count) {
  clear_outputs(tokens, count);
  return use(session, [&](const MtpState& mtp) { lend(mtp.session.tokens(), tokens, count); });
}
