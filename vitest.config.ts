import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Run one with `npm test -- --project NAME`. */
const BOOT = ['test/e2e/boot/**/*.test.ts'];
/** Each takes minutes. CI runs them after `npm test`. */
const SLOW = [
  'test/e2e/boot/{demo,demo-cluster,firmware,installer,own-system,upgrade}.test.ts',
  'test/e2e/failover/*.test.ts',
  'test/e2e/{faults,three-servers,release/format-12,wipes/histories}.test.ts',
  'test/hub/{crash,helpdesk,page/page,rollout-histories}.test.ts',
  'test/model/model.test.ts',
  'test/peers/{hub/absence,sync/crash,sync/model}.test.ts',
];
/** Too long for CI, so only `npm run test:long` runs them. */
const LONG = ['test/e2e/long/**/*.test.ts'];
const PACKAGE = ['test/e2e/package/**/*.test.ts'];
const CLUSTER = ['test/{cli/doctor,e2e,hub,kube,lab,peers}/**/*.test.ts', 'test/power/restarts.test.ts'];

const project = (name: string, include: string[], exclude: string[], testTimeout: number) => ({
  test: { name, include, exclude, testTimeout, hookTimeout: 600_000, setupFiles: 'test/lab/each-file.ts' },
});

/** These start first, or the run would end with one of them on one core. Vitest goes by a file's size. */
const LONGEST = /e2e\/(boot\/(upgrade|installer|own-system)|package\/packages)\.test/;

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number => (LONGEST.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    sequence: { sequencer: LongestFirst },
    globalSetup: 'test/lab/build.ts',
    // These tests spend much of their time waiting for servers and timers.
    maxWorkers: Math.min(8, availableParallelism() + 2),
    projects: [
      project('boot', BOOT, SLOW, 2_400_000),
      project('slow', SLOW, [], 2_400_000),
      project('package', PACKAGE, [], 2_400_000),
      project('long', LONG, [], 3_600_000),
      project('cluster', CLUSTER, [...BOOT, ...PACKAGE, ...SLOW, ...LONG], 600_000),
      project('unit', ['test/**/*.test.ts'], [...CLUSTER, ...SLOW], 300_000),
    ],
  },
});
