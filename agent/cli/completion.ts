/** The command completion, and the script that it prints for each shell. */
import { Argument, type Command } from 'commander';
import { examples } from './shared/options.ts';

export function completionCommand(program: Command): void {
  program
    .command('completion')
    .description("print a shell's completion script")
    .addArgument(new Argument('<shell>').choices(Object.keys(SHELLS)))
    .addHelpText(
      'after',
      examples(
        'source <(pxelet completion bash)',
        'pxelet completion zsh > "${fpath[1]}/_pxelet"',
        'pxelet completion fish > ~/.config/fish/completions/pxelet.fish',
      ),
    )
    .action((shell: Shell) => void process.stdout.write(SHELLS[shell](program)));
}

export type Shell = 'bash' | 'zsh' | 'fish';

interface Entry {
  /** Such as `pxelet assets import`. */
  path: string;
  words: { word: string; description: string }[];
  options: { flags: string[]; description: string; takesValue: boolean; choices: string[] }[];
}

function entriesOf(command: Command, path = command.name()): Entry[] {
  const help = Object.assign(command.createHelp(), { showGlobalOptions: true });
  const choices = command.registeredArguments[0]?.argChoices ?? [];
  const entry: Entry = {
    path,
    words: [
      ...command.commands.map((child) => ({ word: child.name(), description: child.description() })),
      ...choices.map((word) => ({ word, description: '' })),
    ],
    options: [...help.visibleOptions(command), ...help.visibleGlobalOptions(command)].map((option) => ({
      flags: [option.short ?? [], option.long ?? []].flat(),
      description: option.description,
      takesValue: option.required,
      choices: option.argChoices ?? [],
    })),
  };
  return [entry, ...command.commands.flatMap((child) => entriesOf(child, `${path} ${child.name()}`))];
}

/** Sets `offers`, in the language that bash and zsh share. `typed` lists the words before the cursor's. */
function choose(entries: Entry[], typed: string): string {
  const arm = (pattern: string, words: string[]): string => `    ${pattern}) offers='${words.join(' ')}' ;;`;
  const arms = entries.flatMap(({ path, words, options }) => [
    ...options
      .filter(({ takesValue }) => takesValue)
      .map(({ flags, choices }) => arm(flags.map((flag) => `'${path}:${flag}:'*`).join('|'), choices)),
    arm(
      `'${path}:'*':-'`,
      options.flatMap(({ flags }) => flags),
    ),
    arm(
      `'${path}:'*`,
      words.map(({ word }) => word),
    ),
  ]);
  return `  local at=pxelet word previous= offers=
  for word in ${typed}; do
    case "$at $word" in ${entries.map(({ path }) => `'${path}'`).join('|')}) at="$at $word" ;; esac
    previous=$word
  done
  case "$at:$previous:\${current:0:1}" in
${arms.join('\n')}
  esac`;
}

const bash = (program: Command): string => `_pxelet() {
  local current=\${COMP_WORDS[COMP_CWORD]}
${choose(entriesOf(program), '"${COMP_WORDS[@]:1:COMP_CWORD-1}"')}
  mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$current")
}
complete -o default -F _pxelet pxelet
`;

const zsh = (program: Command): string => `#compdef pxelet
_pxelet() {
  local current=\${words[CURRENT]}
${choose(entriesOf(program), '"${(@)words[2,CURRENT-1]}"')}
  if [[ -n $offers ]]; then compadd -- \${=offers}; else _files; fi
}
if [[ \${funcstack[1]} == _pxelet ]]; then _pxelet; else compdef _pxelet pxelet; fi
`;

function fish(program: Command): string {
  const entries = entriesOf(program);
  const quote = (text: string): string => `'${text.replace(/['\\]/g, '\\$&')}'`;
  const lines = entries.flatMap(({ path, words, options }) => {
    const line = (description: string, ...rest: string[]): string =>
      [`complete -c pxelet -n '__pxelet_at ${path}'`, ...rest, '-d', quote(description)].join(' ');
    return [
      ...words.map(({ word, description }) => line(description, '-f -a', word)),
      ...options.map(({ flags, description, takesValue, choices }) =>
        line(
          description,
          ...flags.map((flag) => flag.replace(/^--?/, (dashes) => (dashes === '-' ? '-s ' : '-l '))),
          ...(choices.length > 0 ? ['-x -a', quote(choices.join(' '))] : takesValue ? ['-r -F'] : []),
        ),
      ),
    ];
  });
  return `function __pxelet_at
  set -l at pxelet
  for word in (commandline -opc)[2..-1]
    contains -- "$at $word" ${entries.map(({ path }) => quote(path)).join(' ')}; and set at "$at $word"
  end
  test "$at" = "$argv"
end
${lines.join('\n')}
`;
}

const SHELLS: Record<Shell, (program: Command) => string> = { bash, zsh, fish };
