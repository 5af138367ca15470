// Names, listing and removal of installed models, in a cache and a folder that the tests lay out.

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/hash.h"
#include "formats/gguf.h"
#include "hub/cache.h"
#include "hub/installed.h"
#include "hub/name.h"
#include "os/entry.h"
#include "os/file.h"
#include "os/shared_file.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/system.h"

namespace lockstep::hub {
namespace {

using testing::fails_with;
using Names = std::vector<std::string>;

class Installed : public ::testing::Test {
 protected:
  // Equal contents share a blob, as they do in a real cache.
  void cache(std::string_view repository, const Names& files, char revision = 'a') {
    const RepositoryCache place(root_.path(), repository);
    const std::string commit(40, revision);
    place.create_folders();
    for (const std::string& file : files) {
      const std::string name = file.substr(0, file.find('='));
      const std::string content = file.substr(file.find('=') + 1);
      const std::string etag = std::to_string(hash_text(content));
      root_.write(place.blob(etag).string(), content);
      place.link(commit, name, etag);
    }
    place.set_main(commit);
  }

  void gguf(const std::string& name, const std::string& type = "model") {
    formats::Metadata metadata;
    metadata.set<std::string>("general.type", type);
    formats::write_gguf(root_.write(name, ""), metadata, {});
  }

  Names listed() const {
    Names names;
    for (const InstalledModel& model : models_.list()) names.push_back(model.name);
    return names;
  }

  std::string found(std::string_view name) const {
    return models_.find(name).value_or(InstalledModel{.name = "nothing"}).name;
  }

  // Where no link can be made, a blob lies in the snapshot.
  std::size_t blobs(std::string_view repository) const {
    const std::filesystem::path folder = RepositoryCache(root_.path(), repository).folder();
    return std::ranges::count_if(snapshot_files(folder), [&](const std::string& file) {
      return !file.starts_with("refs/") && !is_link(folder / file);
    });
  }

  const Names folder_ = {"config.json", "tokenizer.json", "model.safetensors"};
  testing::TempDir root_;
  InstalledModels models_{root_.path()};
};

TEST(ModelNames, AddressesOnTheHubAreNames) {
  const std::pair<const char*, const char*> cases[] = {
      {"a/b:latest", "a/b"},
      {"hf.co/a/b:Q4_0", "a/b:Q4_0"},
      {"HF.co/a/b:Q4_0:latest", "a/b:Q4_0"},
      {"https://www.huggingface.co/a/b/", "a/b"},
      {"https://huggingface.co/a/b?library=x#top", "a/b"},
      {"https://huggingface.co/a/b?x=y&show_file_info=in%2Fm-Q6_K.gguf", "a/b:in/m-Q6_K.gguf"},
      {"https://huggingface.co/a/b/tree/main?show_file_info=m.gguf", "a/b:m.gguf"},
      {"https://huggingface.co/a/b?show_file_info=model.safetensors", "a/b"},
      {"https://huggingface.co/a/b/tree/main", "a/b"},
      {"https://huggingface.co/a/b/tree/main/UD-Q4_K_XL", "a/b:UD-Q4_K_XL"},
      {"https://huggingface.co/a/b/blob/main/config.json", "a/b"},
      {"https://huggingface.co/a/b/blob/main/model-00002-of-00003.safetensors", "a/b"},
      {"https://hf.co/a/b/resolve/main/x%20y/m.gguf?download=true", "a/b:x y/m.gguf"},
      {"https://hf.co/a/b/blob/main/m-00002-of-00003.gguf", "a/b:m-00001-of-00003.gguf"},
      {"https://hf.co/datasets/a/b", ""},
      {"https://hf.co.example/a/b", ""},
      {"a/b:c/../../d", ""},
      {"models/m.gguf", ""},
      {"/a/b", ""},
      {"b", ""}};
  for (const auto& [text, name] : cases) {
    EXPECT_EQ(parse_hub_name(text).value_or(ModelName()).text(), name) << text;
  }
  EXPECT_TRUE(fails_with([] { split_name("hf.co/a/b/tree/dev"); }, ErrorKind::unsupported,
                         {"'dev'", "a/b"}));
}

TEST_F(Installed, TheClosestNameWinsAndATieListsTheModels) {
  cache("HF/SmolLM2-135M", folder_);
  cache("HF/SmolLM2-135M-Instruct", folder_);
  cache("HF/SmolLM2-1.7B-Instruct", folder_);
  cache("u/Llama-3.2-1B-Instruct-GGUF", {"l-Q8_0.gguf", "l-Q4_K_M.gguf", "mmproj-F16.gguf"});
  cache("b/Qwen_Qwen3-14B-GGUF", {"q-Q4_0.gguf"});
  cache("ibm/granite-4.0-350m", folder_);
  const std::pair<const char*, const char*> cases[] = {
      {"hf/smollm2-135m:latest", "HF/SmolLM2-135M"},
      {"smollm2-135m", "HF/SmolLM2-135M"},
      {"smollm2:135m-instruct", "HF/SmolLM2-135M-Instruct"},
      {"smollm2:1.7b-instruct-q4_0", "HF/SmolLM2-1.7B-Instruct:Q4_0"},
      {"llama-3.2-1b-instruct:q8_0", "u/Llama-3.2-1B-Instruct-GGUF:Q8_0"},
      {"llama3.2", "u/Llama-3.2-1B-Instruct-GGUF:Q4_K_M"},
      {"llama3.2:1b", "u/Llama-3.2-1B-Instruct-GGUF:Q4_K_M"},
      {"hf.co/u/Llama-3.2-1B-Instruct-GGUF/blob/main/l-Q8_0.gguf",
       "u/Llama-3.2-1B-Instruct-GGUF:Q8_0"},
      {"qwen3:14b", "b/Qwen_Qwen3-14B-GGUF:Q4_0"},
      {"granite4:350m", "ibm/granite-4.0-350m"}};
  for (const auto& [name, model] : cases) EXPECT_EQ(found(name), model) << name;
  for (const char* name : {"llama3.2:3b", "llama3.2:1b-q6_k", "llama3", "llama", "qwen3:4b", "",
                           "gpt-4o", "other/SmolLM2-135M", "instruct", ":", "q4_0", ".."}) {
    EXPECT_EQ(found(name), "nothing") << name;
  }
  EXPECT_EQ(found(models_.list().front().path.string()), "nothing");
  EXPECT_EQ(models_.find("granite4:q4_0").value().load_quant, "Q4_0");
  EXPECT_EQ(models_.find("llama3.2").value().projector.filename(), "mmproj-F16.gguf");
  EXPECT_TRUE(fails_with([&] { found("smollm2:135m"); }, ErrorKind::invalid_argument,
                         {"HF/SmolLM2-135M, HF/SmolLM2-135M-Instruct"}));
  EXPECT_EQ(models_.suggest("granit-4.0-350m"), "ibm/granite-4.0-350m");
  EXPECT_EQ(models_.suggest("qwen3:4b"), "b/Qwen_Qwen3-14B-GGUF:Q4_0");
  EXPECT_EQ(models_.suggest("hello"), "");
}

TEST_F(Installed, AFolderOffersOnlyWholeModels) {
  const std::string odd = testing::reserves_file_names() ? "a;b" : "a:b";
  gguf(odd + ".GGUF");
  for (const char* name :
       {"one.gguf", "sub/m-Q4_0.gguf", "two/m-Q4_0.gguf", "two/m-Q8_0.gguf", "owner/name/m.gguf",
        "sub.gguf", ".hidden/m.gguf", "mmproj.gguf", "part-00001-of-00002.gguf", "busy.gguf"}) {
    gguf(name);
  }
  gguf("tuned.gguf", "adapter");
  root_.write("busy.gguf.aria2", "");
  root_.write("cut.gguf", "GGUF");
  for (const std::string& file : folder_) root_.write("half/" + file, "");
  const Names names = {odd, "one", "owner/name", "sub", "sub.gguf", "two:Q4_0", "two:Q8_0"};
  EXPECT_EQ(listed(), names);
  for (const std::string& name : names) EXPECT_EQ(found(name + ":latest"), name);
  EXPECT_EQ(found("ONE.gguf"), "one");
  EXPECT_EQ(found("tuned"), "nothing");
  gguf("cut.gguf");
  const InstalledModel cut = models_.find("cut").value();
  EXPECT_EQ(cut.bytes, file_size(root_ / "cut.gguf"));
  EXPECT_LT(std::chrono::abs(std::chrono::system_clock::now() - cut.modified),
            std::chrono::hours(1));
}

TEST_F(Installed, RemovalTakesEveryRevisionAndKeepsWhatOthersUse) {
  cache("o/m", {"m-Q4_0.gguf=old"}, 'b');
  cache("o/m", {"m-Q4_0.gguf=same", "in/m-Q8_0.gguf=same", "mmproj.gguf", "README.md"});
  EXPECT_TRUE(fails_with([&] { models_.remove("o/m"); }, ErrorKind::invalid_argument,
                         {"o/m:Q4_0, o/m:Q8_0"}));
  EXPECT_EQ(models_.remove("M:q4_0").name, "o/m:Q4_0");
  EXPECT_EQ(listed(), Names{"o/m:Q8_0"});
  EXPECT_EQ(blobs("o/m"), 3);
  models_.remove("o/m");
  EXPECT_FALSE(exists(root_ / "models--o--m"));

  cache("o/big-1B", folder_);
  cache("o/big-1B", {"model.onnx", "vocab.txt"});
  for (const char* guess : {"o/big-1B:Q4_0", "big:1b"}) {
    EXPECT_TRUE(fails_with([&] { models_.remove(guess); }, ErrorKind::not_found, {"o/big-1B?"}));
  }
  models_.remove("big-1b");
  EXPECT_EQ(snapshot_files(root_ / "models--o--big-1B/snapshots" / std::string(40, 'a')),
            (Names{"config.json", "model.onnx", "tokenizer.json", "vocab.txt"}));
  EXPECT_EQ(blobs("o/big-1B"), 4);

  cache("o/whole", folder_);
  cache("o/whole", {".gitattributes", "LICENSE", "figures/Loss.PNG"});
  models_.remove("whole");
  EXPECT_FALSE(exists(root_ / "models--o--whole"));
}

TEST_F(Installed, RemovalTakesTheCompanionsThatServeNoOtherModel) {
  const auto left_in = [&](const std::string& repository) {
    return snapshot_files(RepositoryCache(root_.path(), repository).snapshot(std::string(40, 'a')));
  };
  cache("o/two", {"a-Q4_0.gguf", "mmproj-a-F16.gguf"}, 'b');
  cache("o/two", {"a-Q4_0.gguf", "b-Q4_0.gguf", "mmproj-a-F16.gguf", "mmproj-a-F32.gguf",
                  "mtp-a.gguf", "eagle3-a-Q8_0.gguf", "dflash-b.gguf"});
  models_.remove("two:a-Q4_0");
  EXPECT_EQ(left_in("o/two"), (Names{"b-Q4_0.gguf", "dflash-b.gguf"}));
  EXPECT_EQ(blobs("o/two"), 2);
  // The model that is left would have taken the other's projector for its own.
  EXPECT_EQ(models_.get("two").projector, "");

  cache("o/types", {"m-F16.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf",
                    "mmproj-F32.gguf", "mmproj-Q8_0.gguf", "mtp-m.gguf"});
  for (const char* name : {"types:F16", "types:Q4_0"}) models_.remove(name);
  EXPECT_EQ(left_in("o/types"),
            (Names{"m-Q8_0.gguf", "mmproj-F32.gguf", "mmproj-Q8_0.gguf", "mtp-m.gguf"}));

  const Names shared = {"eagle3/config.json", "eagle3/model.safetensors"};
  for (const char* repository : {"o/folder", "o/file"}) {
    cache(repository, folder_);
    cache(repository, shared);
    cache(repository, {"model_mtp.safetensors", "m-Q4_0.gguf", "mmproj.gguf", "mtp-m.gguf"});
  }
  models_.remove("file:Q4_0");
  EXPECT_EQ(left_in("o/file"), (Names{"config.json", shared[0], shared[1], "model.safetensors",
                                      "model_mtp.safetensors", "tokenizer.json"}));
  models_.remove("folder");
  EXPECT_EQ(left_in("o/folder"), (Names{"config.json", shared[0], shared[1], "m-Q4_0.gguf",
                                        "mmproj.gguf", "mtp-m.gguf", "tokenizer.json"}));
}

TEST_F(Installed, RemovalFromAFolderTakesAProjectorAndLeavesADrafter) {
  for (const char* name : {"a-Q4_0", "a-Q8_0", "mmproj-a-F16", "b", "mmproj-b", "mtp-b", "c",
                           "mmproj-F16", "sub/m", "sub/mmproj-F16", "sub/eagle3-m"}) {
    gguf(std::string(name) + ".gguf");
  }
  for (const char* name : {"a-Q4_0", "b", "sub"}) models_.remove(name);
  EXPECT_EQ(snapshot_files(root_.path()),
            (Names{"a-Q8_0.gguf", "c.gguf", "mmproj-F16.gguf", "mmproj-a-F16.gguf", "mtp-b.gguf",
                   "sub/eagle3-m.gguf"}));
  for (const char* name : {"a-Q8_0", "c"}) models_.remove(name);
  EXPECT_EQ(snapshot_files(root_.path()),
            (Names{"mmproj-F16.gguf", "mtp-b.gguf", "sub/eagle3-m.gguf"}));
}

TEST_F(Installed, RemovalKeepsAProjectorThatAnotherModelLinksTo) {
  for (const char* name :
       {"a.gguf", "mmproj-a.gguf", "b.gguf", "c.gguf", "sub/m.gguf", "sub/mmproj.gguf"}) {
    gguf(name);
  }
  if (!try_make_link(root_ / "mmproj-a.gguf", root_ / "mmproj-b.gguf")) {
    GTEST_SKIP() << "no link can be made here";
  }
  ASSERT_TRUE(try_make_link(root_ / "sub/mmproj.gguf", root_ / "mmproj-c.gguf"));
  for (const char* name : {"a", "sub"}) models_.remove(name);
  for (const char* name : {"b", "c"}) EXPECT_TRUE(exists(models_.get(name).projector)) << name;
}

TEST_F(Installed, ANameThatMissesNeverRemovesAnotherModel) {
  gguf("m.gguf");
  gguf("m/inner.gguf");
  gguf("tuned.gguf", "adapter");
  cache("o/tuned", folder_);
  cache("o/half", {"config.json"});
  cache("p/half-GGUF", {"h-Q4_0.gguf"});
  models_.remove("m.gguf");
  EXPECT_TRUE(fails_with([&] { models_.remove("m.gguf"); }, ErrorKind::not_found, {"m.gguf"}));
  EXPECT_TRUE(fails_with([&] { models_.remove("tuned"); }, ErrorKind::not_found, {"tuned.gguf"}));
  EXPECT_TRUE(
      fails_with([&] { models_.remove("half"); }, ErrorKind::not_found, {"models--o--half"}));
  EXPECT_TRUE(
      fails_with([&] { models_.remove("o/tuned:"); }, ErrorKind::invalid_argument, {"colon"}));
  EXPECT_EQ(listed(), (Names{"m", "o/tuned", "p/half-GGUF:Q4_0"}));
}

TEST_F(Installed, RemovalIsRefusedDuringADownload) {
  cache("o/m", {"m.gguf"});
  const RepositoryCache place(root_.path(), "o/m");
  for (const std::filesystem::path& path : {place.lock("other"), place.whole_lock()}) {
    FileLock download(path);
    ASSERT_TRUE(download.try_lock_shared());
    EXPECT_TRUE(fails_with([&] { models_.remove("m"); }, ErrorKind::io, {"being downloaded"}));
  }
  EXPECT_EQ(listed(), Names{"o/m:m"});
}

TEST_F(Installed, RemovalFollowsNoLink) {
  gguf(".away/x/a-Q4_0.gguf");
  gguf(".away/y/b-Q4_0.gguf");
  gguf(".away/y/b-Q8_0.gguf");
  gguf("own/real.gguf");
  root_.write("own/notes.txt", "mine");
  if (!testing::try_link_folder(root_ / ".away/x", root_ / "x") ||
      !try_make_link(root_ / ".away/x/a-Q4_0.gguf", root_ / "file.gguf")) {
    GTEST_SKIP() << "no link can be made here";
  }
  ASSERT_TRUE(try_make_link(root_ / "own/real.gguf", root_ / "alias.gguf"));
  ASSERT_TRUE(testing::try_link_folder(root_ / ".away/y", root_ / "y"));
  cache("o/m", {"README.md"});
  ASSERT_TRUE(try_make_link(root_ / ".away/x/a-Q4_0.gguf",
                            root_ / "models--o--m/snapshots" / std::string(40, 'a') / "m.gguf"));

  EXPECT_TRUE(fails_with([&] { models_.remove("y:Q4_0"); }, ErrorKind::invalid_argument, {"link"}));
  EXPECT_TRUE(
      fails_with([&] { models_.remove("own"); }, ErrorKind::invalid_argument, {"alias.gguf"}));
  for (const char* name : {"file", "x", "o/m", "alias", "own"}) models_.remove(name);
  EXPECT_EQ(listed(), (Names{"y:Q4_0", "y:Q8_0"}));
  EXPECT_EQ(snapshot_files(root_ / ".away").size(), 3);
  EXPECT_EQ(snapshot_files(root_ / "own"), Names{"notes.txt"});
}

}  // namespace
}  // namespace lockstep::hub
