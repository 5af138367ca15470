// The commands `embed` and `rerank`.

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <climits>

#include "base/json_reader.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/flags.h"
#include "cli/models_folder.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "lockstep/embedding.h"
#include "protocol/routes.h"

namespace lockstep::cli {
namespace {

/// The texts of one call, so that a file of any length needs memory for only this many results.
constexpr std::size_t kTextsAtOnce = 1024;

/// The texts on the command line, or else those of a file or standard input.
class TextList {
 public:
  Apply add_argument() {
    return [this](const std::string& text) { texts_.push_back(text); };
  }

  Flags flags() {
    return {
        {"-f,--file", "FILE",
         "A file with one on each line, less the blank lines (default: standard input)",
         store(file_)},
        {"--embd-separator", "TEXT", "What separates them in the file, in place of a line end",
         [this](const std::string& value) {
           if (value.empty()) fail(ErrorKind::invalid_argument, "the separator is empty");
           separator_ = value;
         }},
    };
  }

  bool is_given() const { return file_ || !texts_.empty(); }

  const std::vector<std::string>& read() {
    if (!texts_.empty()) {
      if (file_) throw UsageError("give texts as arguments or with -f, and not both");
      return texts_;
    }
    const std::string path = file_.value_or("-");
    if (path == "-" && is_terminal(stdin)) {
      note(fmt::format("Reading standard input; {} ends it", kEndOfInputKeys));
    }
    source_ = path == "-" ? "standard input" : path;
    std::string text = clean_text(read_input_bytes(path), source_, LoneCr::is_text);
    // Lines that end with a carriage return alone would pass for one long text.
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    split(without_last_newline(std::move(text)));
    if (texts_.empty()) fail(ErrorKind::invalid_file, "{} has no text", source_);
    return texts_;
  }

  /// Such as "line 7 of notes.txt".
  std::string place(std::size_t index) const {
    return lines_.empty() ? fmt::format("text {}", index + 1)
                          : fmt::format("line {} of {}", lines_[index], source_);
  }

 private:
  void split(std::string_view rest) {
    for (std::size_t line = 1; !rest.empty();) {
      const std::string_view text = rest.substr(0, rest.find(separator_));
      if (text.find_first_not_of(" \t\r\n") != std::string_view::npos) {
        texts_.emplace_back(text);
        lines_.push_back(line);
      }
      const std::string_view passed = rest.substr(0, text.size() + separator_.size());
      line += std::ranges::count(passed, '\n');
      rest.remove_prefix(passed.size());
    }
  }

  std::vector<std::string> texts_;
  std::optional<std::string> file_;
  std::string separator_ = "\n";
  std::string source_;
  std::vector<std::size_t> lines_;
};

void note_truncated(std::size_t count, const Embedder& embedder) {
  if (count == 0) return;
  note(fmt::format("Cut {} input{} to {} tokens", count, count == 1 ? "" : "s",
                   embedder.context_length()));
}

/// A JSON array, or under `none` pooling an array of them.
std::string embedding_array(const Embedding& embedding, Pooling pooling) {
  std::vector<std::string> rows;
  for (std::size_t i = 0; i < embedding.rows(); ++i) {
    rows.push_back(protocol::vector_text(embedding.row(i)));
  }
  return pooling == Pooling::none ? fmt::format("[{}]", fmt::join(rows, ",")) : rows.front();
}

class EmbedCommand : public Command {
 public:
  Flags flags() override {
    const Flags input = {
        {"text", "TEXT...", "The texts to embed", texts_.add_argument()},
        {"-p,--prompt", "TEXT", "One more text", texts_.add_argument()},
    };
    const Flags own = {
        {"--embd-output-format", "FORMAT",
         "raw, a line of numbers for each vector (default); array; or json",
         [this](const std::string& name) {
           format_ = parse_choice(name, {"raw", "array", "json"});
         }},
        {"--json", "", "Print an object, as OpenAI's embeddings route does",
         assign(format_, "json")},
        {"--jsonl", "", R"(Answer each input line {"text": ...} with {"embedding": [...]})",
         assign(format_, "jsonl")},
        folder_.flag(),
    };
    return input + texts_.flags() + own + flags_for(embed_) + flags_for(options_);
  }

  void run() override {
    folder_.resolve(options_.model, options_.quant);
    if (format_ == "jsonl") return answer_lines();
    const WarningCollector collector;
    const std::vector<std::string>& texts = texts_.read();
    const Embedder embedder = load_embedder(options_);
    const std::uint64_t total = count_tokens(embedder, texts);
    std::uint64_t tokens = 0;
    std::size_t truncated = 0;
    ProgressBar bar;
    embed_.on_progress = [&, show = bar.handler()](const Progress& progress) {
      return show({Progress::Stage::evaluate, {}, tokens + progress.done, total});
    };
    for (std::size_t index = 0; index < texts.size();) {
      const auto some =
          std::span(texts).subspan(index, std::min(kTextsAtOnce, texts.size() - index));
      const std::vector<EmbedInput> inputs(some.begin(), some.end());
      for (const Embedding& embedding : embedder.embed(inputs, embed_)) {
        print(entry(embedding, embedder.pooling(), index++));
        tokens += embedding.tokens;
        truncated += embedding.truncated;
      }
    }
    if (format_ == "array") print_line("]");
    if (format_ == "json") {
      Json rest = protocol::embeddings_envelope(options_.model, embedder, embed_, tokens);
      if (!collector.warnings().empty()) rest["warnings"] = collector.warnings();
      print_line("]," + dump_json(rest).substr(1));
    }
    note_truncated(truncated, embedder);
    warn_of_unread_input();
  }

 private:
  /// Also finds a text that is too long, before any is computed or printed.
  std::uint64_t count_tokens(const Embedder& embedder, std::span<const std::string> texts) const {
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < texts.size(); ++i) {
      total += embedder.count_tokens(texts[i], embed_, texts_.place(i));
    }
    return total;
  }

  std::string entry(const Embedding& embedding, Pooling pooling, std::size_t index) const {
    if (format_ == "array") return (index == 0 ? "[" : ",") + embedding_array(embedding, pooling);
    if (format_ == "json") {
      return (index == 0 ? R"({"data":[)" : ",") +
             protocol::embedding_item(index, embedding, embedding_array(embedding, pooling)).str();
    }
    std::string lines = pooling == Pooling::none && index > 0 ? "\n" : "";
    for (std::size_t i = 0; i < embedding.rows(); ++i) {
      lines += fmt::format("{}\n", fmt::join(embedding.row(i), " "));
    }
    return lines;
  }

  void answer_lines() const {
    if (texts_.is_given())
      throw UsageError("--jsonl reads standard input, and takes no other text");
    const Embedder embedder = load_embedder(options_);
    answer_json_lines([&](const JsonReader& line) {
      const Embedding embedding = embedder.embed(line["text"].text(), embed_);
      Json answer = {
          {"embedding", parse_json(embedding_array(embedding, embedder.pooling()), "an embedding")},
          {"tokens", embedding.tokens},
          {"truncated", embedding.truncated}};
      if (!embedding.warnings.empty()) answer["warnings"] = embedding.warnings;
      return answer;
    });
  }

  EmbedderOptions options_;
  ModelsFolder folder_;
  EmbedOptions embed_;
  TextList texts_;
  std::string format_ = "raw";
};

class RerankCommand : public Command {
 public:
  Flags flags() override {
    const Flags input = {
        {.names = "query",
         .value_name = "TEXT",
         .help = "What the documents should answer",
         .apply = store(query_),
         .required = true},
        {"document", "TEXT...", "The documents to order", documents_.add_argument()},
    };
    const Flags own = {
        {"--top-n", "N", "Print only the best N", store_integer(top_, 1)},
        {"--json", "", "Print an object, as the rerank route does", assign(json_, true)},
        folder_.flag(),
    };
    return input + documents_.flags() + own + flags_for(rerank_) +
           options::table<EmbedderOptions>().without({"pooling"}).flags(options_, read_input_bytes);
  }

  void run() override {
    folder_.resolve(options_.model, options_.quant);
    const WarningCollector collector;
    const std::vector<std::string>& documents = documents_.read();
    const Embedder embedder = load_embedder(options_);
    ProgressBar bar;
    rerank_.on_progress = bar.handler();
    const std::vector<RankedDocument> ranking = embedder.rerank(query_, documents, rerank_);
    const auto best = std::span(ranking).first(std::min<std::size_t>(top_, ranking.size()));
    if (json_) {
      Json answer =
          protocol::ranking_json(options_.model, embedder, rerank_, ranking, top_, documents);
      if (!collector.warnings().empty()) answer["warnings"] = collector.warnings();
      print_line(dump_json(answer));
    } else {
      for (const RankedDocument& ranked : best) {
        std::string text = documents[ranked.index];
        std::ranges::replace(text, '\n', ' ');
        print_line(fmt::format("{}\t{}\t{}", ranked.score, ranked.index, text));
      }
    }
    note_truncated(std::ranges::count_if(ranking, &RankedDocument::truncated), embedder);
    warn_of_unread_input();
  }

 private:
  EmbedderOptions options_{.model = std::string(kDefaultRerankModel), .pooling = Pooling::rank};
  ModelsFolder folder_;
  RerankOptions rerank_;
  std::string query_;
  TextList documents_;
  int top_ = kMaxCount;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_embed() { return std::make_unique<EmbedCommand>(); }
std::unique_ptr<Command> make_rerank() { return std::make_unique<RerankCommand>(); }

}  // namespace lockstep::cli
