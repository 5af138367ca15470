// Which lexer a grammar gets, and so which requests can wait for each other.
#include "grammar/cache.h"

#include <set>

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
  const std::scoped_lock busy(slow->shared->mutex);
  for (const std::string word : {"known", "new"}) {
    const std::shared_ptr<CompiledGrammar> other = word_from(cache, word);
    ASSERT_NE(other->shared, slow->shared);
    EXPECT_TRUE(accepts(Matcher(other), word));
  }
  EXPECT_EQ(word_from(cache, "slow"), slow);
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
