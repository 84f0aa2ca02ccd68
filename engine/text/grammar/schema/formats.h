// The values of a schema's `format` that are enforced on strings.
#ifndef TD_GRAMMAR_FORMATS_H
#define TD_GRAMMAR_FORMATS_H

#define TD_FORMAT_NAMES "date-time, date, time, duration, email, hostname, ipv4, ipv6, uri and uuid"

// A pattern that only strings of the format match. It is empty if any string has the format, and
// NULL if the format is unknown.
const char *td_format_pattern(const char *format);

#endif
