// Follows JSON a byte at a time, only as far as to know its strings and its depth.
#pragma once

namespace advantages {

class json_scanner {
 public:
  void take(char byte) {
    if (in_string_) {
      in_string_ = escaped_ || byte != '"';
      escaped_ = !escaped_ && byte == '\\';
      return;
    }
    in_string_ = byte == '"';
    if (byte == '{' || byte == '[') ++depth_;
    if (byte == '}' || byte == ']') --depth_;
  }

  [[nodiscard]] bool in_string() const { return in_string_; }
  [[nodiscard]] long depth() const { return depth_; }

 private:
  long depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace advantages
