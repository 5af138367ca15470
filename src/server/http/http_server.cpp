// A Listener accepts sockets, and a Connection reads requests from one and writes their responses.
// Four times a second the Listener makes a "sweep" of all the connections, which ends those past
// their deadlines and retries whatever failed for lack of memory.
//
// This is the only source that includes Asio and Beast's parser, which are slow to compile.

#include "server/http/http_server.h"

#include <fmt/format.h>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>
#include <set>
#include <thread>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/optional_work.h"
#include "base/strings.h"
#include "os/console.h"
#include "os/listening.h"
#include "server/http/http_framing.h"

namespace lockstep::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Socket = asio::generic::stream_protocol::socket;  // of either kind
using Acceptor = asio::basic_socket_acceptor<asio::generic::stream_protocol>;
using Endpoint = asio::generic::stream_protocol::endpoint;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kMaxHeadBytes = std::size_t{32} << 10;
constexpr std::size_t kReadBytes = std::size_t{16} << 10;
/// A stream is closed once its client is this far behind in reading it.
constexpr std::size_t kMaxBacklogBytes = std::size_t{128} << 20;
constexpr std::size_t kMaxConnections = 8192;
/// All the bodies in memory may come to this many of the largest size.
constexpr std::size_t kLargestBodiesAtOnce = 16;
/// How long a client may go on sending after a refusal. Closing a socket with unread input resets
/// it, and the client could then miss the response.
constexpr std::chrono::seconds kLingerTime{10};
/// How long the requests that a shutdown has stopped get to send their last events.
constexpr std::chrono::seconds kLastWriteTime{2};
constexpr std::chrono::milliseconds kSweepInterval{250};

/// The bytes of a 503, made in advance for when there is no memory for a connection.
std::string connection_refusal() {
  Outbox outbox;
  outbox.finish(error_response({503, "out of memory"}, ""));
  return HttpFramer().take_block(outbox, "", {});
}

Endpoint socket_file_endpoint(const std::string& path) {
  const std::string address = socket_file_address(path);
  return {address.data(), address.size()};
}

/// Removes a socket's file if nothing listens on it, as after a server has ended.
void remove_if_stale(asio::io_context& io, const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_socket(std::filesystem::symlink_status(path, ignored))) return;
  error_code error;
  std::ignore = Socket(io).connect(socket_file_endpoint(path), error);
  if (error == asio::error::connection_refused) std::filesystem::remove(path, ignored);
}

class Connection;

/// What the connections share. It belongs to the thread that runs `io`.
struct Site {
  explicit Site(HttpOptions given) : options(std::move(given)), gatekeeper(options) {}

  const HttpOptions options;
  const Gatekeeper gatekeeper;
  asio::io_context io{1};
  Reach reach = Reach::loopback;
  HttpServer::Handler handler;  // empty while the models load
  bool draining = false;
  std::size_t body_bytes = 0;
  std::set<std::shared_ptr<Connection>> connections;  // with closed ones whose handler still runs
};

/// A read is pending at all times, so a client that leaves is noticed at once.
///
/// Any step may run out of memory. A request that is still being read is then refused, and whatever
/// else could not be done is tried again by resume(), which every sweep calls.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  explicit Connection(Site& site) : site_(site), socket_(site.io) {}

  void start(Socket socket) {
    socket_ = std::move(socket);
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    attempt([&] { await_request(); });
    resume();
  }

  /// Whether a response is being made or sent.
  bool busy() const { return worker_.joinable() || stage_ == Stage::sending || writing_; }
  Clock::time_point deadline() const { return deadline_; }
  void stop_work() { stop_.request_stop(); }

  /// Takes what the worker has made, and starts the write and the read that are due.
  void resume() {
    attempt([&] {
      collect();
      write();
      read();
    });
  }

  void time_out() {
    if (stage_ != Stage::reading || writing_ || (input_.empty() && !parser_->got_some()))
      return close();
    attempt([&] {
      refuse({408, fmt::format("the request stalled for {} s", site_.options.timeout.count())});
    });
  }

  void close() {
    stage_ = Stage::closed;
    deadline_ = Clock::time_point::max();
    stop_work();
    error_code ignored;
    std::ignore = socket_.close(ignored);
    if (worker_.joinable()) return;
    release_body();
    site_.connections.erase(shared_from_this());
  }

 private:
  enum class Stage { reading, working, sending, lingering, closed };

  template <class Step>
  void attempt(const Step& step) {
    try {
      step();
    } catch (const std::bad_alloc&) {
      // Some input may have been lost, so no further request can be read.
      exchange_.keeps_alive = false;
      exchange_.discards_input = true;
      input_.clear();
      if (stage_ != Stage::reading) return;
      parser_.reset();
      respond(bare_failure());
    } catch (const std::exception&) {
      close();
    }
  }

  void await_request() {
    stage_ = Stage::reading;
    expire_after(site_.options.timeout);
    parser_.emplace();
    parser_->header_limit(kMaxHeadBytes);
    parser_->body_limit(site_.options.max_body_bytes);
    request_ = {};
    exchange_ = {};
    outbox_ = {};
    parse();
  }

  void expire_after(Clock::duration time) { deadline_ = Clock::now() + time; }

  void read() {
    if (reading_ || stage_ == Stage::closed || input_.size() > kMaxHeadBytes) return;
    socket_.async_read_some(asio::buffer(buffer_),
                            [self = shared_from_this()](error_code error, std::size_t size) {
                              self->reading_ = false;
                              if (error) return self->close();
                              self->attempt([&] { self->receive(size); });
                              self->resume();
                            });
    reading_ = true;
  }

  void receive(std::size_t size) {
    if (!exchange_.discards_input) input_.append(buffer_.data(), size);
    if (stage_ != Stage::reading) return;
    if (parser_->is_header_done()) expire_after(site_.options.timeout);
    parse();
  }

  void parse() {
    std::string_view rest = input_;
    try {
      while (stage_ == Stage::reading && !rest.empty() && parse_some(rest)) continue;
      if (stage_ == Stage::reading && rest.size() > kMaxHeadBytes) throw head_too_large();
    } catch (const std::exception&) {
      refuse(protocol::current_failure());
    }
    input_.erase(0, exchange_.discards_input ? input_.size() : input_.size() - rest.size());
  }

  /// Returns false if it needs more input.
  bool parse_some(std::string_view& input) {
    if (!parser_->got_some() && (input[0] == '\r' || input[0] == '\n')) {
      input.remove_prefix(1);
      return true;
    }
    const bool had_head = parser_->is_header_done();
    error_code error;
    const std::size_t used = parser_->put(asio::buffer(input.data(), input.size()), error);
    input.remove_prefix(used);
    if (error == http::error::need_more) return false;
    if (error) throw parse_failure(error);
    if (had_head) count_body(used);
    if (!had_head && parser_->is_header_done()) screen();
    if (stage_ == Stage::reading && parser_->is_done()) dispatch();
    return true;
  }

  static Failure head_too_large() {
    return {431, fmt::format("the headers are longer than {} bytes", kMaxHeadBytes)};
  }

  Failure parse_failure(error_code error) {
    request_.path = std::string(parser_->get().target());
    if (error == http::error::header_limit) return head_too_large();
    if (error != http::error::body_limit)
      return {400, "the request is not valid HTTP: " + error.message()};
    return {413, fmt::format("the body is larger than the {} bytes of --max-body-size",
                             site_.options.max_body_bytes)};
  }

  void count_body(std::size_t bytes) {
    body_bytes_ += bytes;
    site_.body_bytes += bytes;
    if (site_.body_bytes <= kLargestBodiesAtOnce * site_.options.max_body_bytes) return;
    throw Failure(503, "the server holds too many large requests");
  }

  void release_body() { site_.body_bytes -= std::exchange(body_bytes_, 0); }

  void screen() {
    const auto& head = parser_->get();
    exchange_.head_only = head.method() == http::verb::head;
    exchange_.takes_chunks = head.version() >= 11;
    exchange_.keeps_alive = exchange_.takes_chunks && parser_->keep_alive();
    exchange_.started = Clock::now();
    request_.method = exchange_.head_only ? "GET" : std::string(head.method_string());
    request_.path = std::string(head.target());
    for (const auto& field : head) {
      request_.headers.emplace_back(ascii_lower(std::string(field.name_string())),
                                    std::string(field.value()));
    }
    exchange_.label = request_.method + ' ' + request_.path.substr(0, request_.path.find('?'));
    exchange_.cors = site_.gatekeeper.cors_headers(request_);

    if (auto answer = site_.gatekeeper.screen(request_, site_.reach))
      return answer_early(std::move(*answer));
    if (!site_.handler) throw Failure(503, "Loading model");
    if (const auto coding = request_.header("content-encoding");
        !coding.empty() && coding != "identity") {
      throw Failure(415, "a compressed body is not supported");
    }
    expire_after(site_.options.timeout);
    if (boost::beast::iequals(head[http::field::expect], "100-continue")) {
      outgoing_ = "HTTP/1.1 100 Continue\r\n\r\n";
    }
  }

  void refuse(const Failure& failure) { answer_early(error_response(failure, request_.path)); }

  /// Answers without the handler. If part of the request is unread, the start of the next one
  /// cannot be found, so the connection is then closed.
  void answer_early(HttpResponse response) {
    if (!parser_ || !parser_->is_done()) exchange_.keeps_alive = false;
    parser_.reset();
    respond(std::move(response));
  }

  void dispatch() {
    if (site_.draining) throw Failure(503, "the server is shutting down");
    request_.body = std::move(parser_->get().body());
    stop_ = {};
    request_.stop = stop_.get_token();
    // The site keeps this object until the worker has been joined.
    request_.send_events = [this](LazyText events) {
      hand_over([&] { outbox_.add_events(std::move(events)); });
    };
    worker_ = std::thread([this] {
      HttpResponse response = site_.handler(request_);
      hand_over([&] { worker_response_ = std::move(response); });
    });
    stage_ = Stage::working;
    deadline_ = Clock::time_point::max();
  }

  /// Runs on the worker's thread.
  template <class Change>
  void hand_over(const Change& change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    try {
      asio::post(site_.io, [self = shared_from_this()] { self->resume(); });
    } catch (const std::bad_alloc&) {
      return;  // The next sweep finds the change.
    }
  }

  void collect() {
    if (!worker_.joinable()) return;
    std::unique_lock lock(mutex_);
    std::optional<HttpResponse> response = std::exchange(worker_response_, std::nullopt);
    const bool is_far_behind = outbox_.backlog_bytes() > kMaxBacklogBytes;
    lock.unlock();
    if (is_far_behind) close();
    if (!response) return;
    worker_.join();
    if (stage_ != Stage::closed) return respond(std::move(*response));
    close();
    notify(LogLevel::info, "{:.200}: the client left", exchange_.label);
  }

  /// It allocates nothing, and no worker is running.
  void respond(HttpResponse response) {
    std::string().swap(request_.body);
    release_body();
    stage_ = Stage::sending;
    expire_after(site_.options.timeout);
    exchange_.discards_input = !exchange_.keeps_alive;
    exchange_.unlogged_status = response.status;
    outbox_.finish(std::move(response));
  }

  void log_response() {
    const int status = std::exchange(exchange_.unlogged_status, 0);
    if (status == 0) return;
    const std::chrono::duration<double, std::milli> time = Clock::now() - exchange_.started;
    notify(LogLevel::info, "{:.200}: {} in {:.0f} ms", exchange_.label, status, time.count());
  }

  void take_block() {
    exchange_.keeps_alive &= !site_.draining;
    const std::lock_guard lock(mutex_);
    outgoing_ = exchange_.framer.take_block(outbox_, request_.path, exchange_);
  }

  void write() {
    while (!writing_ && stage_ != Stage::closed && stage_ != Stage::lingering) {
      log_response();
      if (outgoing_.empty()) take_block();
      if (!outgoing_.empty()) return write_outgoing();
      if (stage_ == Stage::working) deadline_ = Clock::time_point::max();
      if (stage_ != Stage::sending) return;
      if (exchange_.framer.is_done()) end_exchange();
    }
  }

  void write_outgoing() {
    socket_.async_write_some(asio::buffer(outgoing_) + written_,
                             [self = shared_from_this()](error_code error, std::size_t size) {
                               self->writing_ = false;
                               error ? self->close() : self->wrote(size);
                             });
    writing_ = true;
    expire_after(site_.options.timeout);
  }

  void wrote(std::size_t size) {
    written_ += size;
    if (written_ == outgoing_.size()) {
      std::string().swap(outgoing_);
      written_ = 0;
    }
    resume();
  }

  void end_exchange() {
    if (exchange_.keeps_alive) return await_request();
    stage_ = Stage::lingering;
    exchange_.discards_input = true;
    outbox_ = {};
    expire_after(kLingerTime);
    error_code ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
  }

  /// The state of the current request and its response.
  struct Exchange : FramingOptions {
    std::string label = "a bad request";  // for the log
    Clock::time_point started = Clock::now();
    HttpFramer framer;
    bool discards_input = false;
    int unlogged_status = 0;
  };

  Site& site_;
  Socket socket_;
  Stage stage_ = Stage::reading;
  Clock::time_point deadline_;

  bool reading_ = false;
  std::array<char, kReadBytes> buffer_{};
  std::string input_;  // not parsed yet
  std::optional<http::request_parser<http::string_body>> parser_;
  std::size_t body_bytes_ = 0;

  HttpRequest request_;  // the worker's while that runs
  Exchange exchange_;
  std::stop_source stop_;
  std::thread worker_;
  std::mutex mutex_;  // guards the next two while the worker runs
  std::optional<HttpResponse> worker_response_;
  Outbox outbox_;

  bool writing_ = false;
  std::string outgoing_;  // must stay as it is during a write
  std::size_t written_ = 0;
};

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(HttpOptions options) : site_(std::move(options)) {
    const std::string& host = site_.options.host;
    const bool is_path = host.ends_with(".sock");
    try {
      is_path ? listen_on_socket_file() : listen_on_port();
    } catch (const boost::system::system_error& error) {
      fail(ErrorKind::io, "cannot listen on {}: {}",
           is_path ? host : fmt::format("port {} of {}", site_.options.port, host),
           error.code().message());
    }
    accept();
    thread_ = std::thread([this] { run(); });
  }

  ~Listener() {
    site_.io.stop();
    if (thread_.joinable()) thread_.join();
    if (site_.reach != Reach::socket_file) return;
    // Another server may have taken the name since, and its socket is then not stale.
    try_optional("cannot remove the socket", [&] {
      acceptor_.close();
      remove_if_stale(site_.io, site_.options.host);
    });
  }

  const std::string& url() const { return url_; }
  Reach reach() const { return site_.reach; }

  void serve(Handler handler, const std::function<void()>& on_ready) {
    // Until now a signal had its usual effect, which is the quickest end to a load.
    relay_shutdown_requests([&](int number) { signals_.add(number); });
    asio::post(site_.io, [&] {
      site_.handler = std::move(handler);
      await_signal();
      on_ready();
    });
    thread_.join();
  }

 private:
  void listen_on_port() {
    const auto found = tcp::resolver(site_.io).resolve(
        site_.options.host, std::to_string(site_.options.port), tcp::resolver::numeric_service);
    // More clients fall back from IPv6 than to it.
    const auto v4 = std::find_if(found.begin(), found.end(), [](const auto& entry) {
      return entry.endpoint().address().is_v4();
    });
    const tcp::endpoint wanted = (v4 != found.end() ? v4 : found.begin())->endpoint();
    tcp::acceptor acceptor(site_.io, wanted.protocol());
    prepare_to_listen(static_cast<std::intptr_t>(acceptor.native_handle()));
    acceptor.bind(wanted);
    acceptor.listen();
    const tcp::endpoint endpoint = acceptor.local_endpoint();
    acceptor_ = std::move(acceptor);
    site_.reach = endpoint.address().is_loopback() ? Reach::loopback : Reach::network;
    const std::string address = endpoint.address().to_string();
    url_ = fmt::format("http://{}:{}", endpoint.address().is_v6() ? '[' + address + ']' : address,
                       endpoint.port());
  }

  void listen_on_socket_file() {
    namespace fs = std::filesystem;
    const std::string& path = site_.options.host;
    const Endpoint endpoint = socket_file_endpoint(path);
    remove_if_stale(site_.io, path);
    if (const fs::file_status found = fs::symlink_status(path);
        exists(found) && !is_socket(found)) {
      fail(ErrorKind::io, "cannot listen on {}: it exists and is not a socket", path);
    }
    Acceptor acceptor(site_.io, endpoint.protocol());
    acceptor.bind(endpoint);
    // Nobody can connect before listen(), so the mode holds from the first connection.
    fs::permissions(path, static_cast<fs::perms>(std::stoi(site_.options.socket_mode, nullptr, 8)));
    acceptor.listen();
    acceptor_ = std::move(acceptor);
    site_.reach = Reach::socket_file;
    url_ = "unix://" + fs::absolute(path).string();
  }

  /// Sweeps are driven from here, since setting a timer could fail for lack of memory.
  void run() {
    const auto keeps_running = asio::make_work_guard(site_.io);
    Clock::time_point next_sweep = Clock::now();
    while (!site_.io.stopped()) {
      try {
        site_.io.run_until(next_sweep);
        next_sweep = Clock::now() + kSweepInterval;
        sweep();
      } catch (const std::exception&) {
        continue;  // Memory ran out. The next sweep starts again whatever that stopped.
      }
    }
  }

  void accept() {
    acceptor_.async_accept([this, token = accept_token_](error_code error, Socket socket) mutable {
      token.reset();
      if (!error) accepted_ = std::move(socket);
      if (!error && !admit()) return;
      const bool full =
          error == asio::error::no_descriptors || site_.connections.size() > kMaxConnections;
      // Otherwise the next sweep tries again.
      if (full ? close_longest_idle() : !error) accept();
    });
  }

  /// Makes a connection of `accepted_`, and returns false if there is no memory for one.
  bool admit() {
    std::shared_ptr<Connection> connection;
    try {
      connection = *site_.connections.insert(std::make_shared<Connection>(site_)).first;
    } catch (const std::bad_alloc&) {
      return false;
    }
    connection->start(std::move(accepted_));
    return true;
  }

  /// Answers `accepted_` without allocating. What the client has sent is read first, because
  /// closing a socket with unread input resets it, which can lose the client the response.
  void turn_away() {
    error_code ignored;
    std::array<char, kMaxHeadBytes> request{};
    std::ignore = accepted_.non_blocking(true, ignored);
    accepted_.read_some(asio::buffer(request), ignored);
    accepted_.write_some(asio::buffer(refusal_), ignored);
    std::ignore = accepted_.close(ignored);
  }

  bool close_longest_idle() {
    const Clock::time_point just_active = Clock::now() + site_.options.timeout - kSweepInterval;
    std::shared_ptr<Connection> oldest;
    for (const std::shared_ptr<Connection>& connection : site_.connections) {
      if (connection->busy() || connection->deadline() > just_active) continue;
      if (!oldest || connection->deadline() < oldest->deadline()) oldest = connection;
    }
    if (oldest) oldest->close();
    return oldest != nullptr;
  }

  void await_signal() {
    signals_.async_wait([this](error_code /*error*/, int /*signal*/) {
      awaits_signal_ = false;
      const bool again = std::exchange(site_.draining, true);
      stop_at_ =
          again ? std::min(stop_at_, Clock::now()) : Clock::now() + site_.options.shutdown_timeout;
      await_signal();
      drain();
    });
    awaits_signal_ = true;
  }

  void sweep() {
    const Clock::time_point now = Clock::now();
    for_each_connection([&](Connection& connection) {
      if (now >= connection.deadline()) connection.time_out();
      connection.resume();
    });
    if (site_.draining) drain();
    if (accepted_.is_open() && !admit()) turn_away();
    if (accept_token_.use_count() == 1) accept();
    if (site_.handler && !awaits_signal_) await_signal();
  }

  void drain() {
    const Clock::time_point now = Clock::now();
    bool busy = false;
    for_each_connection([&](Connection& connection) {
      if (now >= stop_at_) connection.stop_work();
      if (now >= stop_at_ + kLastWriteTime) connection.close();
      busy |= connection.busy();
    });
    if (!busy) site_.io.stop();
  }

  /// `visit` may close the connection, which takes it out of the set.
  template <class Visit>
  void for_each_connection(const Visit& visit) {
    for (auto next = site_.connections.begin(); next != site_.connections.end();) {
      const std::shared_ptr<Connection> connection = *next++;
      visit(*connection);
    }
  }

  Site site_;
  Acceptor acceptor_{site_.io};
  Socket accepted_{site_.io};  // waits for the next sweep if there was no memory to admit it
  std::string url_;
  asio::signal_set signals_{site_.io};
  bool awaits_signal_ = false;
  /// The pending accept holds a copy. Asio drops a handler without calling it if it has no memory
  /// for the new socket, so a flag that the handler cleared could stay set for ever.
  const std::shared_ptr<int> accept_token_ = std::make_shared<int>();
  const std::string refusal_ = connection_refusal();
  Clock::time_point stop_at_;
  std::thread thread_;
};

HttpServer::HttpServer(HttpOptions options)
    : listener_(std::make_unique<Listener>(std::move(options))) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return listener_->url(); }

Reach HttpServer::reach() const { return listener_->reach(); }

void HttpServer::serve(Handler handler, const std::function<void()>& on_ready) {
  listener_->serve(std::move(handler), on_ready);
}

}  // namespace lockstep::server
