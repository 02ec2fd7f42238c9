# Prints each word of a text, with the words that follow it and the lines on which they do.
use strict;
use warnings;

my %followers;
while (my $line = <>) {
    my @words = split ' ', $line;
    push @{ $followers{ $words[$_ - 1] }{ $words[$_] } }, $. for 1 .. $#words;
}
for my $word (sort keys %followers) {
    my $next = $followers{$word};
    print "$word: ", join('; ', map { "$_ @{ $next->{$_} }" } sort keys %$next), "\n";
}
