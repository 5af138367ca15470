// Which lexer a grammar gets, and so which requests can wait for each other.
#include "grammar/cache.h"

#include <latch>
#include <set>
#include <thread>

#include "helpers.h"

namespace lockstep::grammar {
namespace {

std::shared_ptr<CompiledGrammar> word_from(GrammarCache& cache, const std::string& word) {
  return cache.get(word, [&] {
    return compile_rules("word", word.size(), [&](Rules& rules) { return rules.literal(word); });
  });
}

TEST(GrammarCache, GivesGrammarsThatAreUsedInTurnOneLexer) {
  GrammarCache cache(test_tokenizer(), {});
  const CompiledGrammar* first = word_from(cache, "a").get();
  EXPECT_EQ(word_from(cache, "b")->shared, first->shared);
  EXPECT_EQ(word_from(cache, "a").get(), first);
}

TEST(GrammarCache, LetsARequestGoOnWhileTheLexerOfAnotherIsBusy) {
  GrammarCache cache(test_tokenizer(), {});
  word_from(cache, "known");
  const std::shared_ptr<CompiledGrammar> slow = word_from(cache, "slow");
  std::latch locked(1);
  std::latch finished(1);
  const std::jthread slow_request([&] {
    const std::scoped_lock busy(slow->shared->mutex);
    locked.count_down();
    finished.wait();
  });
  locked.wait();
  for (const std::string word : {"known", "new"}) {
    const std::shared_ptr<CompiledGrammar> other = word_from(cache, word);
    EXPECT_TRUE(other->shared != slow->shared && accepts(Matcher(other), word)) << word;
  }
  EXPECT_EQ(word_from(cache, "slow"), slow);
  finished.count_down();
}

TEST(GrammarCache, SpreadsManyGrammarsEvenlyOverItsLexers) {
  GrammarCache cache(test_tokenizer(), {});
  std::vector<std::shared_ptr<CompiledGrammar>> held;
  std::set<const SharedLexer*> lexers;
  for (std::size_t size = 1; size <= 2 * GrammarCache::kMaxLexers; ++size) {
    lexers.insert(held.emplace_back(word_from(cache, repeated("a", size)))->shared.get());
  }
  EXPECT_EQ(lexers.size(), GrammarCache::kMaxLexers);
  for (const SharedLexer* lexer : lexers) EXPECT_EQ(lexer->grammars_in_use.load(), 2);
}

}  // namespace
}  // namespace lockstep::grammar
