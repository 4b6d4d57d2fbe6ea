package readlag

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestYoung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, tt := range []struct {
			window, age time.Duration
			want        bool
		}{
			{time.Minute, 59 * time.Second, true},
			{time.Minute, time.Minute, false},
			{time.Minute, -time.Second, true},
			{0, 0, false},
			{0, -time.Second, false},
		} {
			assert.Equal(t, tt.want, Window(tt.window).Young(time.Now().Add(-tt.age)), "%+v", tt)
		}
	})
}

func TestInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.False(t, Window(time.Minute).InDoubt(time.Now(), 0, true), "nothing was sent")
		for _, tt := range []struct {
			window   time.Duration
			doubts   int
			accepted bool
			lasts    time.Duration
		}{
			{0, 1, false, time.Second},
			{0, 4, false, 8 * time.Second},
			{time.Minute, 1, false, time.Minute},
			{time.Minute, 3, false, 4 * time.Minute},
			{time.Minute, 1000, false, 5 * time.Minute},
			{time.Hour, 3, false, time.Hour},
			{0, 1, true, 15 * time.Minute},
			{time.Hour, 1, true, time.Hour},
		} {
			sent := time.Now().Add(-tt.lasts)
			assert.True(t, Window(tt.window).InDoubt(sent.Add(time.Millisecond), tt.doubts, tt.accepted), "%+v", tt)
			assert.False(t, Window(tt.window).InDoubt(sent, tt.doubts, tt.accepted), "%+v", tt)
		}
	})
}
