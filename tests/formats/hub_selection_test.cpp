#include <gtest/gtest.h>

#include "hub/cache.h"
#include "hub/pairing.h"
#include "hub/selection.h"

// Downloads are tested against a server in tests/python/test_hub.py.
namespace lockstep::hub {
namespace {

using Names = std::vector<std::string>;

TEST(HubSelection, FindsTheQuantWhereverPublishersPutIt) {
  const Names files = {"Qwen3-0.6B-Q4_K_M.gguf",
                       "qwen3.q4_k.gguf",
                       "my_qwen_iq4_xs.GGUF",
                       "Qwen3-F16.gguf",
                       "Qwen3-BF16.gguf",
                       "Qwen3-UD-Q5_K_XL.gguf",
                       "mmproj-F16.gguf",
                       "imatrix.gguf",
                       "Q8_0/qwen-00002-of-00002.gguf",
                       "Q8_0/qwen-00001-of-00002.gguf"};
  EXPECT_EQ(select_model(files, "").files, Names{files[0]});
  EXPECT_EQ(select_model(files, "q4_k_m").files, Names{files[0]});
  EXPECT_EQ(select_model(files, "Q4_K").files, Names{files[1]});
  EXPECT_EQ(select_model(files, "IQ4_XS").files, Names{files[2]});
  EXPECT_EQ(select_model(files, "f16").files, Names{files[3]});
  EXPECT_EQ(select_model(files, "qwen3-bf16.gguf").files, Names{files[4]});
  EXPECT_EQ(select_model(files, "UD-Q5_K_XL").files, Names{files[5]});
  EXPECT_EQ(select_model(files, "Q8_0").files, (Names{files[9], files[8]}));

  const auto models = gguf_models(files);
  EXPECT_EQ(models.size(), 7U);
  for (const GgufModel& model : models) {
    EXPECT_EQ(select_model(files, selector(model, models)).files, model.files);
  }
}

TEST(HubSelection, DoesNotGuessBetweenModels) {
  const Names files = {"small-Q8_0.gguf", "large-Q8_0.gguf", "small-Q2_K.gguf",
                       "half-Q6_K-00001-of-00002.gguf"};
  const std::string choices = "choose from :large-Q8_0 :Q2_K :small-Q8_0";
  EXPECT_EQ(select_model(files, "").problem, "has several GGUF models; " + choices);
  EXPECT_EQ(select_model(files, "Q8_0").problem, "has several GGUF files for Q8_0; " + choices);
  EXPECT_EQ(select_model(files, "Q6_K").problem, "has no GGUF file for Q6_K; " + choices);
  EXPECT_EQ(select_model(files, "large-q8_0").files, Names{files[1]});
  EXPECT_EQ(select_model({"model.gguf"}, "").files, Names{"model.gguf"});
}

TEST(HubSelection, TakesOnlyWhatASafetensorsModelNeeds) {
  const Names files = {"README.md",        "model.safetensors",   "config.json",
                       "onnx/config.json", "pytorch_model.bin",   "tokenizer.json",
                       "vocab.json",       "chat_template.jinja", "model-F16.gguf"};
  const Names needed = {"config.json", "tokenizer.json", "chat_template.jinja",
                        "model.safetensors"};
  EXPECT_EQ(select_model(files, "").files, needed);
  EXPECT_EQ(select_model(files, "q4_0").files, needed);
  EXPECT_EQ(select_model(files, "none").files, needed);
  EXPECT_TRUE(select_model(files, "F16").is_gguf);
  EXPECT_EQ(select_model(files, "latest").files, Names{});
}

TEST(HubSelection, FetchesNoWeightsThatCouldNotBeRun) {
  Names files = {"config.json", "model.safetensors", "tokenizer.model", "vocab.json", "merges.txt"};
  EXPECT_EQ(select_model(files, "").files, Names{});
  EXPECT_NE(select_model(files, "").problem.find("tokenizer.json"), std::string::npos);
  EXPECT_NE(select_model({"config.json", "tokenizer.json", "pytorch_model.bin"}, "")
                .problem.find("model.safetensors"),
            std::string::npos);
  files.emplace_back("model-Q8_0.gguf");
  EXPECT_EQ(select_model(files, "").files, Names{"model-Q8_0.gguf"});
}

TEST(HubSelection, FindsAProjectorBesideItsModel) {
  const Names files = {"m-Q4_K_M.gguf", "mmproj-m-f16.gguf", "mmproj-m-Q8_0.gguf"};
  EXPECT_EQ(select_projector(files, "").files, Names{"mmproj-m-Q8_0.gguf"});
  EXPECT_EQ(select_projector(files, "F16").files, Names{"mmproj-m-f16.gguf"});
  EXPECT_NE(select_projector(files, "Q4_K_M").problem.find(":Q8_0"), std::string::npos);
  EXPECT_EQ(select_projector({"m-Q4_K_M.gguf"}, "").files, Names{});
}

TEST(HubSelection, AProjectorHasTheTypeThatIsNearestToItsModels) {
  const Names files = {"BF16/m-BF16-00001-of-00001.gguf",
                       "m-F32.gguf",
                       "m-UD-Q4_K_XL.gguf",
                       "mmproj-BF16.gguf",
                       "mmproj-F16.gguf",
                       "mmproj-F32.gguf",
                       "mmproj-Q8_0.gguf",
                       "mtp-m-Q8_0.gguf"};
  for (const Company company : {Company::publisher, Company::anyone}) {
    EXPECT_EQ(pair_projector(files[0], files, company), "mmproj-BF16.gguf");
    EXPECT_EQ(pair_projector(files[1], files, company), "mmproj-F32.gguf");
    EXPECT_EQ(pair_projector(files[2], files, company), "mmproj-Q8_0.gguf");
  }
}

TEST(HubSelection, AProjectorIsNeverPairedWithAnotherModel) {
  const auto local = [](const Names& files) {
    return pair_projector(files.front(), files, Company::anyone);
  };
  EXPECT_EQ(local({"a-4b-Q4_0.gguf", "b.gguf", "A_4B.MMPROJ-f16.GGUF"}), "A_4B.MMPROJ-f16.GGUF");
  EXPECT_EQ(local({"model.gguf", "b.gguf", "mmproj-model.gguf"}), "mmproj-model.gguf");
  EXPECT_EQ(local({"a-Q4_0.gguf", "mmproj-model-f16.gguf"}), "mmproj-model-f16.gguf");
  EXPECT_EQ(local({"a.gguf", "._a.gguf", "._mmproj.gguf", "mmproj.gguf"}), "mmproj.gguf");
  EXPECT_EQ(local({"a.gguf", "b.gguf", "mmproj-F16.gguf"}), "");
  EXPECT_EQ(local({"model.gguf", "b.gguf", "mmproj.gguf"}), "");
  EXPECT_EQ(local({"a-4b.gguf", "mmproj-a-12b.gguf"}), "");
  EXPECT_EQ(local({"x/a.gguf", "y/mmproj-a.gguf"}), "");

  const auto published = [](const Names& files) {
    return pair_projector(files.front(), files, Company::publisher);
  };
  EXPECT_EQ(published({"tuned-Q4_0.gguf", "mmproj-base-f16.gguf"}), "mmproj-base-f16.gguf");
  EXPECT_EQ(published({"a.gguf", "a-fast.gguf", "mmproj-F16.gguf"}), "mmproj-F16.gguf");
  EXPECT_EQ(published({"a.gguf", "b.gguf", "mmproj-b.gguf"}), "");
  EXPECT_EQ(published({"x/a.gguf", "mmproj.gguf", "x/mmproj.gguf"}), "x/mmproj.gguf");
}

TEST(HubSelection, RepositoryNamesAreSafeInPaths) {
  EXPECT_TRUE(is_repository_name("Qwen/Qwen3-0.6B_x"));
  for (const char* name :
       {"gpt2", "a/b/c", "/a", "a/", "../a", "./a", "a/..", "a--b/c", "a/b?c", "a/b c"}) {
    EXPECT_FALSE(is_repository_name(name)) << name;
  }
}

}  // namespace
}  // namespace lockstep::hub
