#include "lockstep/media.h"

#include "base/base64.h"
#include "base/log.h"
#include "protocol/history/openai_messages.h"
#include "protocol/transcription_prompt.h"
#include "test_chat.h"

namespace lockstep::chat {
namespace {

using testing::fails_with;

std::vector<Message> with_parts(std::string_view parts) {
  return JsonReader::parse(R"([{"role": "user", "content": [)" + std::string(parts) + "]}]",
                           "messages")
      .map(protocol::read_openai_message);
}

TEST(Media, Base64IsAsInRfc4648) {
  const std::vector<std::string> coded = {"", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE="};
  for (std::size_t size = 0; size < coded.size(); ++size) {
    const std::string plain("fooba", size);
    EXPECT_EQ(to_base64(plain), coded[size]);
    EXPECT_EQ(from_base64(coded[size]), plain);
  }
  EXPECT_EQ(from_base64("+/\r\n-_ Zg"),
            "\xFB\xFF\xBF"
            "f");
  for (const char* broken : {"Zm9vY", "Zg==Zg==", "Z*"}) {
    EXPECT_TRUE(fails_with([&] { from_base64(broken); }, ErrorKind::invalid_argument, {"base 64"}));
  }
}

TEST(Media, ADataUriIsReadAndNoOtherKind) {
  for (const char* uri :
       {"data:image/png;base64,Zm9v", "DATA:Audio/wav;rate=1;BASE64,Zm9v", "Zm9v"}) {
    EXPECT_EQ(Media::from_data_uri(uri).bytes(), "foo");
  }
  for (const char* uri : {"http://127.0.0.1/a", "file:a", "a.png"}) {
    EXPECT_TRUE(
        fails_with([&] { Media::from_data_uri(uri); }, ErrorKind::unsupported, {"data URI"}));
  }
  for (const char* uri :
       {"data:text/plain;base64,Zm9v", "data:image/png,foo", "data:image/png;base64"}) {
    EXPECT_TRUE(
        fails_with([&] { Media::from_data_uri(uri); }, ErrorKind::invalid_argument, {"expected"}));
  }
}

TEST(Media, MarkersTakeItemsInOrderOrAreAdded) {
  const Media item = Media::from_bytes("x");
  const auto placed = [&](std::string text, std::size_t items) {
    const std::vector<Attachment> attached = attach_at_markers(text, std::vector(items, item));
    for (auto one = attached.rbegin(); one != attached.rend(); ++one) text.insert(one->offset, "#");
    return text;
  };
  EXPECT_EQ(placed("<__media__>a<__media__><__media__>b", 3), "#a##b");
  EXPECT_EQ(placed("a", 2), "a # #");
  EXPECT_TRUE(
      fails_with([&] { placed("<__media__>", 2); }, ErrorKind::invalid_argument, {"is 1", "is 2"}));
}

TEST(Media, AttachmentsKeepTheirPlacesAndATypedMarkerStaysText) {
  const TestChat chat("{{ messages[0].content | upper | tojson }}");
  const Prompt prompt = chat.prepare(with_parts(R"({"type": "text", "text": "<__media__>"},
      {"type": "image_url", "image_url": {"url": "data:image/png;base64,YQ=="}},
      {"type": "text", "text": "7"}, {"type": "text", "text": "b"},
      {"type": "input_audio", "input_audio": {"data": "Yg==", "format": "wav"}})"));
  EXPECT_EQ(prompt.text, R"("<__MEDIA__><__media__>7\nB<__media__>")");
  EXPECT_EQ(prompt.tokens, chat.tokens(R"("<__MEDIA__>7\nB")"));
  ASSERT_EQ(prompt.media.size(), 2);
  EXPECT_EQ(prompt.media[0].media.bytes(), "a");
  EXPECT_EQ(prompt.media[0].offset, chat.tokens("\"<__MEDIA__>").size());
  EXPECT_EQ(prompt.media[1].media.bytes(), "b");
  EXPECT_EQ(prompt.media[1].offset, prompt.tokens.size() - 1);
}

/// An item's one byte says which kind it is.
ItemWording wording_by_byte(const Media& item, std::size_t /*number*/) {
  if (item.bytes() == "s") return {"audio", "<sound>", "", ""};
  return {"image", "<picture>", "(", ")"};
}

Message with_items(std::string role, std::string text, std::string_view items) {
  Message message = {.role = std::move(role), .content = std::move(text)};
  for (const char item : items) message.attachments.push_back({Media::from_bytes({item}), 0});
  return message;
}

/// The prompt's tokens as text, with each item's byte in brackets.
std::string shown_with_parts(std::string_view source, const std::vector<Message>& messages) {
  const TestChat chat(source);
  const Prompt prompt = chat.formatter.prepare(messages, {}, {}, nullptr, {}, wording_by_byte);
  std::string text;
  std::size_t done = 0;
  for (const Attachment& item : prompt.media) {
    text += chat.tokenizer.decode(std::span(prompt.tokens).subspan(done, item.offset - done));
    text += fmt::format("[{}]", item.media.bytes());
    done = item.offset;
  }
  return text + chat.tokenizer.decode(std::span(prompt.tokens).subspan(done));
}

TEST(Media, ATemplateGetsItemsAsPartsAndItsOwnTokensAloneAreReplaced) {
  constexpr std::string_view kSoundsLast =
      "{% for m in messages %}{{ m.content[0].type }}:{% for p in m.content %}"
      "{{ '<picture>' if p.type == 'image' else p.text | default('') | trim }}{% endfor %}"
      "{% for p in m.content if p.type == 'audio' %}<sound>{% endfor %};{% endfor %}";
  EXPECT_EQ(shown_with_parts(kSoundsLast,
                             {with_items("user", " <picture>? ", "sab"),
                              with_items("assistant", "No.", ""), with_items("user", "", "c")}),
            "audio:([a])([b])<picture>?[s];text:No.;image:([c]);");
}

TEST(Media, AnItemStaysInTheTextWhereATemplateTakesNoParts) {
  const std::vector<Message> messages = {with_items("system", "x", "a"),
                                         with_items("user", "y", "b")};
  EXPECT_EQ(shown_with_parts("{% for m in messages %}{{ m.content }};{% endfor %}", messages),
            "([a])x;([b])y;");
  constexpr std::string_view kUserAlone =
      "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% elif m.role != 'user' "
      "%}"
      "{{ raise_exception('no') }}{% else %}!<picture>{{ m.content[1].text }}{% endif %};"
      "{% endfor %}";
  EXPECT_EQ(shown_with_parts(kUserAlone, messages), "([a])x;!([b])y;");
}

TEST(Media, ATemplateThatTakesOnlySoundsWarnsOfTheTextBesideThem) {
  constexpr std::string_view kTranscriber =
      "Hear {% for m in messages if m.content is not string %}"
      "{% for p in m.content if p.type == 'audio' %}<sound>{% endfor %}{% endfor %}";
  const WarningCollector collector;
  EXPECT_EQ(shown_with_parts(kTranscriber, {with_items("user", "", "s")}), "Hear [s]");
  EXPECT_EQ(collector.warnings().size(), 0U);
  EXPECT_EQ(shown_with_parts(kTranscriber, {with_items("user", "Who?", "s")}), "Hear [s]");
  EXPECT_EQ(collector.warnings().size(), 1U);
}

TEST(Media, ATranscriptGrowsWithoutTheNameOfItsLanguage) {
  constexpr std::string_view kTag = "<asr_text>";
  constexpr std::string_view kReply = "language English<asr_text> A language. ";
  for (std::size_t size = 0; size <= kReply.size(); ++size) {
    const std::string_view so_far = protocol::transcript_in(kReply.substr(0, size), kTag, false);
    EXPECT_TRUE(std::string_view("A language.").starts_with(so_far)) << so_far;
  }
  EXPECT_EQ(protocol::transcript_in(kReply, kTag, false), "A language.");
  EXPECT_EQ(protocol::transcript_in("language None<asr_text>", kTag, true), "");
  EXPECT_EQ(protocol::transcript_in("language matters", kTag, true), "language matters");
  EXPECT_EQ(protocol::transcript_in("No prefix", kTag, false), "No prefix");
}

TEST(Media, AnAttachmentIsNeverDroppedSilently) {
  const Media item = Media::from_bytes("x");
  const auto refused = [&](std::string_view source, const std::string& role, std::size_t offset,
                           std::string_view message) {
    const std::vector<Message> messages = {
        {"user", "Hi"}, {.role = role, .content = "é", .attachments = {{item, offset}}}};
    return fails_with([&] { TestChat(source).prepare(messages); }, ErrorKind::invalid_argument,
                      {message});
  };
  EXPECT_TRUE(refused("{{ messages[0].content }}", "user", 0, "leave out an image"));
  EXPECT_TRUE(refused(kChatMl, "user", 1, "offset 1"));
  EXPECT_TRUE(refused(kChatMl, "user", 3, "offset 3"));
  EXPECT_TRUE(refused(kChatMl, "assistant", 0, "cannot be continued"));
}

}  // namespace
}  // namespace lockstep::chat
