// One direction of a link, at the receiver's end: what happens to the beats there, and a count of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "verilated_block.h"

constexpr uint64_t NEVER = uint64_t{1} << 62;
constexpr uint64_t ALL_CONTROL = ~uint64_t{0} >> (64 - BEAT_BYTES);
constexpr int BEAT_BITS = 9 * BEAT_BYTES;  // a control bit with each byte

inline Beat filled_with(uint8_t character) {
    Beat beat;
    memset(beat.data, character, BEAT_BYTES);
    beat.control = ALL_CONTROL;
    return beat;
}

inline Beat local_fault() {
    const uint8_t ordered_set[] = {LOCAL_FAULT};
    Beat beat;
    for (int lane = 0; lane < BEAT_BYTES; lane++) beat.data[lane] = ordered_set[lane % 4];
    beat.control = ALL_CONTROL / 15;
    return beat;
}

// Records for Python: a header of 64-bit numbers, the last of which is the length of the bytes behind it.
class Records {
  public:
    void add(std::initializer_list<uint64_t> header, const std::vector<uint8_t>& body) {
        for (uint64_t number : header) append(&number, sizeof number);
        const uint64_t length = body.size();
        append(&length, sizeof length);
        append(body.data(), length);
    }
    std::vector<uint8_t> bytes;

  private:
    void append(const void* source, size_t count) {
        const auto* first = static_cast<const uint8_t*>(source);
        bytes.insert(bytes.end(), first, first + count);
    }
};

inline uint64_t failures_before_success(std::mt19937_64& random, double chance) {
    constexpr double FAR = NEVER / 1024;  // past any run, and safe to scale by a codeword
    if (chance <= 0) return FAR;
    const double uniform = ((random() >> 11) + 1) * 0x1p-53;
    return chance >= 1 ? 0 : std::min(std::log(uniform) / std::log1p(-chance), FAR);
}

// Bit errors, lost codewords and loss of signal. The distance to the next error is drawn, so that a
// clean beat costs one comparison.
class Noise {
  public:
    Noise(uint64_t seed, double codeword_loss) : random(seed), codeword_loss(codeword_loss) {
        // Links do not share codeword boundaries.
        lost_from = random() % CODEWORD_BEATS;
        draw_lost_codeword();
    }

    void change(uint64_t now, bool is_dark, double bit_error_rate) {
        dark = is_dark;
        ber = bit_error_rate;
        next_bit = now * BEAT_BITS + failures_before_success(random, ber);
        plan();
    }

    bool strikes(uint64_t now) const { return now >= next_cycle; }

    void damage(uint64_t now, Beat& beat) {
        for (; next_bit < (now + 1) * BEAT_BITS; next_bit += 1 + failures_before_success(random, ber)) {
            const int bit = next_bit % BEAT_BITS;
            if (bit < 8 * BEAT_BYTES) beat.data[bit / 8] ^= 1 << bit % 8;
            else beat.control ^= uint64_t{1} << (bit - 8 * BEAT_BYTES);
        }
        if (now >= lost_from) {
            beat = filled_with(CHAR_ERROR);
            if (now + 1 == lost_from + CODEWORD_BEATS) {
                lost_from = now + 1;
                draw_lost_codeword();
            }
        }
        if (dark) beat = local_fault();
        plan();
    }

  private:
    void draw_lost_codeword() { lost_from += CODEWORD_BEATS * failures_before_success(random, codeword_loss); }
    void plan() { next_cycle = dark ? 0 : std::min(next_bit / BEAT_BITS, lost_from); }

    uint64_t next_cycle = NEVER, next_bit = NEVER, lost_from;
    bool dark = false;
    double ber = 0;
    std::mt19937_64 random;
    double codeword_loss;
};

// Follows the undamaged characters. It counts frames, and for a tap copies frames and control words.
class Monitor {
  public:
    uint64_t wire_bytes = 0, line_bytes = 0, frames = 0;

    void count(uint64_t now, const Beat& beat) {
        if (!in_frame && beat.control == ALL_CONTROL) return;
        for (uint64_t lanes = beat.control; lanes; lanes &= lanes - 1) {
            const int lane = __builtin_ctzll(lanes);
            const uint64_t position = now * BEAT_BYTES + lane;
            if (in_frame) add_frame(position - start);
            in_frame = beat.data[lane] == CHAR_START;
            start = position;
        }
    }

    // A frame or word runs from its leading character to the next control character.
    void copy(uint64_t now, const Beat& beat, const Beat& received, uint64_t channel, Records& tap) {
        for (int lane = 0; lane < BEAT_BYTES; lane++) {
            const uint8_t byte = beat.data[lane];
            const bool control = beat.control >> lane & 1;
            const bool hit = byte != received.data[lane] || control != (received.control >> lane & 1);
            if (control && !seen.empty()) {
                tap.add({channel, seen_from, now, damaged || (hit && seen[0] == CHAR_START)}, seen);
                seen.clear();
            }
            if (control && (byte == CHAR_START || byte == CHAR_WORD)) {
                seen.push_back(byte);
                seen_from = now;
                damaged = hit;
            } else if (!seen.empty()) {
                seen.push_back(byte);
                damaged |= hit;
            }
        }
    }

  private:
    void add_frame(uint64_t size) {
        // A sender that does not even out its gaps starts every frame in lane 0.
        constexpr uint64_t STEP = KEEPS_MEAN_GAP ? 1 : BEAT_BYTES;
        wire_bytes += size;
        line_bytes += (size + GAP_BYTES + STEP - 1) / STEP * STEP;
        frames++;
    }

    bool in_frame = false, damaged = false;
    uint64_t start = 0, seen_from = 0;
    std::vector<uint8_t> seen;
};
