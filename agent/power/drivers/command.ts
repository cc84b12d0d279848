/** A program that the agent's config names, for AMT or a switched PDU: `PROGRAM ACTION ARGUMENT`. */
import { type Driver, PowerError, runProgram } from './driver.ts';

export function commandDriver(address: string, commands: Record<string, string>): Driver {
  const [, name = '', argument = ''] = /^command:\/\/([^/]+)\/(.*)$/.exec(address) ?? [];
  const program = Object.hasOwn(commands, name) ? commands[name] : undefined;
  if (!program) throw new PowerError('refused', `the agent's config has no power.commands.${name}`);

  /** What the program prints is never quoted: it may hold the password of whatever it talks to. */
  const run = async (action: string, signal: AbortSignal): Promise<string> => {
    const { code, stdout } = await runProgram(program, [action, argument], signal);
    if (code !== 0) throw new PowerError('refused', `"${program} ${action}" exited with ${code}`);
    return stdout.trim().toLowerCase();
  };
  const action = (word: string) => async (signal: AbortSignal) => void (await run(word, signal));

  return {
    async status(signal) {
      const state = await run('status', signal);
      if (state === 'on' || state === 'off') return state;
      throw new PowerError('refused', `"${program} status" printed neither on nor off`);
    },
    on: action('on'),
    off: action('off'),
    cycle: action('cycle'),
    netboot: action('netboot'),
  };
}
