// Says where each field of the shared structs lies, so that the loader can refuse a library that
// was built from other sources than the Python beside it.
#include <cstddef>
#include <string>

#include "common/filter.h"
#include "common/overlap.h"
#include "runtime.h"
#include "tables/taps.h"

namespace interpol {

// Lines of "Struct.field offset size", and "Struct 0 size" for the whole.
INTERPOL_EXPORT const char* interpol_layouts() {
  static const std::string text = [] {
    std::string lines;
    const auto add = [&](const std::string& name, size_t offset, size_t size) {
      lines += name + " " + std::to_string(offset) + " " + std::to_string(size) + "\n";
    };
#define STRUCT(Name, ...)        \
  {                              \
    using S = Name;              \
    const std::string s = #Name; \
    add(s, 0, sizeof(S));        \
    __VA_ARGS__;                 \
  }
#define F(field) add(s + "." #field, offsetof(S, field), sizeof(S::field))
    STRUCT(Walk, F(ndim), F(size), F(stride))
    STRUCT(Layout, F(rows), F(points), F(channel), F(component), F(type))
    STRUCT(Axis, F(size), F(stride), F(scale), F(shift), F(low), F(high), F(order), F(bound),
           F(component))
    STRUCT(Plan, F(rows), F(channels), F(points), F(samples), F(images), F(label_fill),
           F(long_sums), F(fill), F(ndim), F(nu), F(source), F(fold), F(round_up), F(normalised),
           F(reduce), F(real), F(image), F(coords), F(weight), F(values), F(lattice), F(axis))
    STRUCT(Filter, F(outer), F(size), F(inner), F(poles), F(rows), F(real), F(gain), F(feedback))
    STRUCT(Overlap, F(count), F(ndim), F(rotated), F(real), F(threshold))
    STRUCT(TableAxis, F(size), F(stride), F(outputs), F(values_stride), F(taps), F(readable),
           F(per), F(phase), F(low), F(high), F(order), F(bound))
    STRUCT(Tables, F(rows), F(images), F(channels), F(ndim), F(tables), F(image_stride),
           F(channel_stride), F(bin_stride), F(values_channel_stride), F(pixels), F(bins), F(level),
           F(levels), F(index_stride), F(start_stride), F(step_stride), F(source_type),
           F(values_type), F(index_type), F(geometry_type), F(real), F(result), F(weights_axis),
           F(channels_last), F(filter), F(samples), F(fold), F(round_up), F(fixed_point), F(lost),
           F(axis))
    STRUCT(TableBuffers, F(source), F(values), F(gradient), F(index), F(level), F(start), F(step),
           F(taps), F(weights))
    return lines;
  }();
  return text.c_str();
}

}  // namespace interpol
