import { Argument, type Command } from 'commander';
import { type Shell, SHELLS } from './shared/shells.ts';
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
